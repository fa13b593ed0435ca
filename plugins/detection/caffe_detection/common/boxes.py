"""Boxes as (x1, y1, x2, y2) along the last axis.

`edge` is added to every width and height: 1 where corners are pixels that both count, and 0 where they are points.
"""

import torch
from torch import Tensor


def sides(boxes: Tensor, edge: float = 0) -> Tensor:
    """Width and height."""
    return boxes[..., 2:] - boxes[..., :2] + edge


def around(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def moved(boxes: Tensor, offsets: Tensor, edge: float = 0) -> Tensor:
    """Applies (dx, dy, log dw, log dh), which are relative to each box's size."""
    sizes = sides(boxes, edge)
    return around(offsets[..., :2] * sizes + (boxes[..., :2] + sizes / 2), offsets[..., 2:].exp() * sizes)


def overlaps(rows: Tensor, columns: Tensor, edge: float = 0) -> Tensor:
    """Intersection over union of every pair: (..., R, 4) and (..., C, 4) give (..., R, C)."""
    measured = _measured(rows, edge)
    lows, highs, areas = (each.unsqueeze(-1) for each in measured)
    other_lows, other_highs, other_areas = (
        each.unsqueeze(-2) for each in (measured if columns is rows else _measured(columns, edge))
    )
    shared = highs.minimum(other_highs).sub_(lows.maximum(other_lows))
    shared = torch.mul(*(shared.add_(edge) if edge else shared).relu_())
    return shared.div_((areas + other_areas).sub_(shared)).nan_to_num_(0)


def _measured(boxes: Tensor, edge: float) -> tuple[Tensor, Tensor, Tensor]:
    """Both corners and the area. With x and y on the first axis, torch can vectorise all that follows."""
    lows, highs = boxes.movedim(-1, 0).contiguous().chunk(2)
    return lows, highs, torch.mul(*(highs - lows + edge))


def grid(height: int, width: int, device: torch.device) -> Tensor:
    """The (x, y) of each cell, as (height, width, 1, 2)."""
    columns, rows = (torch.arange(count, device=device, dtype=torch.float32) for count in (width, height))
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[:, :, None]
