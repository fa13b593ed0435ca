"""What the two forms of Faster R-CNN's proposal layer have in common."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core import Layer, Params, Shape, ShapeError, between, require_axes
from caffe_detection.common.boxes import around, grid, moved, sides
from caffe_detection.common.suppression import best, suppress

P = TypeVar("P", bound=Params)


@dataclass(frozen=True)
class Rules:
    stride: int
    anchors: Tensor
    """The boxes of the first cell."""
    before_suppression: int
    after_suppression: int
    overlap: float


def anchors(
    base: int, ratios: Sequence[float], scales: Sequence[float], to_whole: Callable[[float], int], device: torch.device
) -> Tensor:
    """For each ratio of height to width, a box of about `base` squared pixels, at each scale."""
    widths = [to_whole(math.sqrt(base * base / ratio)) for ratio in ratios]
    shapes = [(width, to_whole(width * ratio)) for width, ratio in zip(widths, ratios, strict=True)]
    sizes = torch.tensor([(width * by, height * by) for width, height in shapes for by in scales], device=device)
    return around(torch.full_like(sizes, (base - 1) / 2), sizes - 1)


class Proposing(Layer[P]):
    """Moves the anchors of every cell, clips them to the image, and keeps the best that do not overlap."""

    bottoms = 3
    tops = between(1, 2)
    data_dependent = True

    rules: Rules
    image_facts: tuple[str, ...]
    """What the third bottom starts with."""
    score_shape: Shape
    """Of one region's score in the second top."""

    def screened(self, scores: Tensor, sizes: Tensor, image: Tensor) -> Tensor:
        """The scores, after marking down the boxes whose (width, height) is too small."""
        raise NotImplementedError

    def reshape(self, scores: Shape, offsets: Shape, image: Shape) -> list[Shape]:
        require_axes(scores, "batch", "channels", "height", "width")
        count = len(self.rules.anchors)
        if scores[0] != 1:
            raise ShapeError(f"takes one image at a time, not {scores[0]}")
        if (scores[1], offsets) != (2 * count, (1, 4 * count, *scores[2:])):
            raise ShapeError(
                f"{count} anchors need {2 * count} channels of scores and {4 * count} of offsets, on maps of one "
                f"size, but the bottoms have shapes {scores} and {offsets}"
            )
        if math.prod(image) < len(self.image_facts):
            raise ShapeError(f"the third bottom needs ({', '.join(self.image_facts)}), not shape {image}")
        return [(1, 5), (1, *self.score_shape)][: self.context.tops]

    def forward(self, scores: Tensor, offsets: Tensor, image: Tensor) -> list[Tensor]:
        rules, image = self.rules, image.detach().flatten()
        corners = grid(scores.shape[2], scores.shape[3], scores.device).repeat(1, 1, 1, 2) * rules.stride
        boxes = moved((corners + rules.anchors).view(-1, 4), offsets.detach()[0].permute(1, 2, 0).reshape(-1, 4), 1)
        boxes = boxes.minimum(image[:2].flip(0).repeat(2) - 1).clamp(min=0)
        foreground = scores.detach()[0, len(rules.anchors) :].permute(1, 2, 0).flatten()
        foreground = self.screened(foreground, sides(boxes, 1), image)

        order = best(foreground, rules.before_suppression)
        ranked = boxes[None, None, order], foreground[None, None, order]
        order = order[suppress(*ranked, rules.overlap, most=rules.after_suppression, edge=1)[0, 0]]
        tops = [functional.pad(boxes[order], (1, 0)), foreground[order].view(len(order), *self.score_shape)]
        return tops[: self.context.tops]
