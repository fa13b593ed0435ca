"""Regions of interest, as rows of (image, x1, y1, x2, y2), and the bins that pooling cuts them into."""

import math

import torch
from torch import Tensor

from caffe_core import Place, Shape, ShapeError, as_indices, require_axes


def count_regions(features: Shape, regions: Shape) -> int:
    require_axes(features, "batch", "channels", "height", "width")
    if 0 in features[2:]:
        raise ShapeError(f"there is nothing to pool in a bottom of shape {features}")
    if math.prod(regions[1:]) != 5:
        raise ShapeError(f"the second bottom needs rows of (image, x1, y1, x2, y2), not shape {regions}")
    return regions[0]


def split_regions(regions: Tensor, images: int, place: Place) -> tuple[Tensor, Tensor]:
    """Each region's image and its corners."""
    rows = regions.detach().flatten(1).float()
    return as_indices(rows[:, 0], images, "a region's image", place), rows[:, 1:]


def rounded(values: Tensor) -> Tensor:
    """Halves go away from zero, as in C; torch sends them to the even side."""
    return values.trunc() + (2 * values.frac()).trunc()


def cuts(length: Tensor, bins: int) -> Tensor:
    """Where `bins` equal bins of each length start and end: (regions, bins + 1)."""
    # CUDA divides by a number through its reciprocal, and one bit decides which cells a bin takes.
    size = length / torch.full_like(length, bins)
    return size[:, None] * torch.arange(bins + 1, device=length.device)


def cells(first: Tensor, last: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Whole-numbered ends of bins, as indices within a map of this size."""
    start, end = (each.nan_to_num().clamp(0, size).long() for each in (first, last))
    return start, end
