"""Greedy non-maximum suppression for every image and class at once, a block of boxes at a time.

Whether a box stays depends only on better boxes. So applying the rule to a guess settles at least one more box
each time, and ends on the greedy answer after a few rounds (Zheng et al., "Enhancing Geometric Factors in Model
Learning and Inference for Object Detection and Instance Segmentation", 2020).
"""

import math
from collections.abc import Callable
from functools import partial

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
    kept = torch.zeros_like(scores, dtype=torch.bool)
    bar: Tensor | float = NO_BOX
    for start in range(0, count, size):
        contending = scores[..., start : start + size] > bar
        if not contending.any():
            break
        block = boxes[..., start : start + size, :]
        before = _worst_overlaps(block, boxes, kept, edge) if start else None
        limits = partial(_falling_limits, limit, eta, kept.sum(-1, keepdim=True)) if eta < 1 else lambda _: limit
        kept[..., start : start + size] = _settle(contending, overlaps(block, block, edge).tril_(-1), before, limits)
        if most is not None and int(kept.sum()) >= most:
            leaders = scores.where(kept, NO_BOX).flatten(1)
            chosen = best(leaders, most)
            kept &= torch.zeros_like(kept).flatten(1).scatter_(1, chosen, True).view_as(kept)
            bar = leaders.gather(1, chosen[:, -1:])[..., None] if most else bar
    return kept


def _worst_overlaps(block: Tensor, boxes: Tensor, kept: Tensor, edge: float) -> Tensor:
    """The most that each box of the block overlaps any that is kept."""
    marks, rivals = kept.byte().topk(max(int(kept.sum(-1).max()), 1), sorted=False)
    chosen = boxes.gather(-2, rivals[..., None].expand(-1, -1, -1, 4))
    return overlaps(block, chosen, edge).mul_(marks[..., None, :].float()).amax(-1)


def _falling_limits(limit: float, eta: float, ahead: Tensor, staying: Tensor) -> Tensor:
    """Each box's limit, which has fallen once for each that stays before it, until it was 0.5 or less."""
    most_falls = math.ceil(math.log(0.5 / limit, eta)) if limit > 0.5 else 0
    return limit * eta ** (ahead + staying.cumsum(-1) - staying.long()).clamp(max=most_falls)


def _settle(
    contending: Tensor, within: Tensor, before: Tensor | None, limits: Callable[[Tensor], Tensor | float]
) -> Tensor:
    """Which boxes of a block stay, given how they overlap its better ones, and at worst those kept before it."""
    guess = contending
    while True:
        worst = (within * guess.float().unsqueeze(-2)).amax(-1)
        staying = ((worst if before is None else worst.maximum(before)) <= limits(guess)) & contending
        if staying.equal(guess):
            return staying
        guess = staying
