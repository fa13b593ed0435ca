"""Greedy non-maximum suppression for every image and class at once, a block of boxes at a time.

Whether a box stays depends only on better boxes. So applying the rule to a guess settles at least one more box
each time, and ends on the greedy answer after a few rounds (Zheng et al., "Enhancing Geometric Factors in Model
Learning and Inference for Object Detection and Instance Segmentation", 2020).
"""

import math

import torch
from torch import Tensor

from caffe_detection.common.boxes import overlaps

NO_BOX = -math.inf
"""The score of a place that holds no box."""

# The pairs in a block: what stays in a CPU's cache, and what keeps a GPU busy.
_CPU_PAIRS, _GPU_PAIRS = 1 << 15, 1 << 22
_SMALLEST_BLOCK = 16


def best(scores: Tensor, count: int) -> Tensor:
    """The positions of the `count` highest scores along the last axis, best first. The earlier wins a tie."""
    size = scores.shape[-1]
    # topk is not stable and sort is slow, so each position goes into the bits that a double has to spare.
    bits = scores.nan_to_num(torch.finfo(scores.dtype).min).double().view(torch.int64)
    keys = bits + torch.arange(size, 0, -1, device=scores.device)
    return keys.view(torch.float64).topk(min(count, size)).indices


def suppress(
    boxes: Tensor, scores: Tensor, limit: float, *, most: int | None = None, eta: float = 1, edge: float = 0
) -> Tensor:
    """Marks the boxes that overlap no better, marked box of their image and class by more than `limit`.

    Args:
        boxes: (images, classes, count, 4).
        scores: (images, classes, count), falling along the last axis.
        most: Marks only the best so many of each image.
        eta: Multiplies the limit after each marked box, while it is above 0.5.
    """
    images, classes, count = scores.shape
    size = math.isqrt((_CPU_PAIRS if scores.is_cpu else _GPU_PAIRS) // max(images * classes, 1))
    size = max(size, _SMALLEST_BLOCK)
    limits = limit * eta ** torch.arange(count + 1, device=scores.device)
    limits = limits.maximum(limits.where(limits <= 0.5, 0).max())
    kept = torch.zeros_like(scores, dtype=torch.bool)
    bar = scores.new_full((images, 1, 1), NO_BOX)
    for start in range(0, count, size):
        block = slice(start, start + size)
        contending = scores[..., block] > bar
        if not contending.any():
            break
        kept[..., block] = _settle(boxes[..., block, :], contending, boxes, kept, limits, edge)
        if most is not None and most < classes * count:
            leaders = scores.where(kept, NO_BOX).flatten(1)
            chosen = best(leaders, most)
            kept &= torch.zeros_like(kept).flatten(1).scatter_(1, chosen, True).view_as(kept)
            bar = leaders.gather(1, chosen[:, -1:])[..., None] if most else bar
    return kept


def _settle(block: Tensor, contending: Tensor, boxes: Tensor, kept: Tensor, limits: Tensor, edge: float) -> Tensor:
    """Which boxes of the block stay, given those that were kept before it."""
    ahead = kept.sum(-1, keepdim=True)
    rivals = kept.byte().argsort(descending=True, stable=True)[..., : max(int(ahead.max()), 1)]
    with_rivals = overlaps(block, boxes.take_along_dim(rivals[..., None], -2), edge)
    worst_before = (with_rivals * kept.gather(-1, rivals)[..., None, :]).amax(-1)
    within = overlaps(block, block, edge).tril_(-1)
    guess = contending
    while True:
        worst = (within * guess[..., None, :].to(within.dtype)).amax(-1).maximum(worst_before)
        staying = contending & (worst <= limits[ahead + guess.cumsum(-1) - guess.long()])
        if staying.equal(guess):
            return staying
        guess = staying
