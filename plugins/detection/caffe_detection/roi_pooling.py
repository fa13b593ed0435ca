"""Max pooling of regions to one size."""

from functools import reduce

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, hookimpl
from caffe_detection.common.regions import cells, count_regions, cuts, rounded, split_regions


class ROIPoolingParams(Params):
    pooled_h: PositiveInt = Field(description="The number of bins down a region.")
    pooled_w: PositiveInt = Field(description="The number of bins across it.")
    spatial_scale: PositiveFloat = Field(1, description="Turns the regions' coordinates into the map's.")


class ROIPooling(Layer[ROIPoolingParams]):
    """The maximum of each bin of each region: (N, C, H, W) and (R, 5) give (R, C, pooled_h, pooled_w).

    A region is (image, x1, y1, x2, y2), scaled and then rounded, with both ends included. An empty bin gives 0.
    From Girshick, "Fast R-CNN" (2015).
    """

    bottoms = 2

    def reshape(self, features: Shape, regions: Shape) -> Shape:
        return count_regions(features, regions), features[1], self.params.pooled_h, self.params.pooled_w

    def forward(self, features: Tensor, regions: Tensor) -> Tensor:
        # Four windows whose sides are powers of two cover any bin, so a table of such windows' maxima serves all.
        batch, channels, height, width = features.shape
        image, corners = split_regions(regions, batch, self.context.place)
        x1, y1, x2, y2 = rounded(corners * self.params.spatial_scale).unbind(1)
        rows, tall, row_levels = _covers(y1, y2, self.params.pooled_h, height)
        columns, wide, column_levels = _covers(x1, x2, self.params.pooled_w, width)

        pixels = features.permute(0, 2, 3, 1).contiguous()
        strips = _doubling(pixels, 1, row_levels)
        table = torch.stack([window for strip in strips for window in _doubling(strip, 2, column_levels)])
        plane = (tall[:, :, None] * column_levels + wide[:, None]) * batch + image[:, None, None]
        places = ((plane * height + row[:, :, None]) * width + column[:, None] for row in rows for column in columns)
        windows = (table.flatten(0, 3).index_select(0, place.flatten().clamp(min=0)) for place in places)
        top = reduce(_larger, windows).view(*plane.shape, channels)
        return top.masked_fill(((tall < 0)[:, :, None] | (wide < 0)[:, None])[..., None], 0).permute(0, 3, 1, 2)


def _covers(first: Tensor, last: Tensor, bins: int, size: int) -> tuple[list[Tensor], Tensor, int]:
    """Along one axis: where the two windows of each bin start, their level, and how many levels there are.

    A window of level k spans 2^k cells. An empty bin has level -1.
    """
    marks = cuts((last - first + 1).clamp(min=1), bins)
    start, end = cells(marks[:, :-1].floor() + first[:, None], marks[:, 1:].ceil() + first[:, None], size)
    length = end - start
    # Asking a GPU for the longest bin would stall it.
    levels = max(int(length.max()) if length.is_cpu and length.numel() else size, 1).bit_length()
    level = (length[..., None] >= 2 ** torch.arange(levels, device=length.device)).sum(-1) - 1
    return [start.clamp(max=size - 1), (end - 2 ** level.clamp(min=0)).clamp(min=0)], level, levels


def _doubling(pixels: Tensor, axis: int, levels: int) -> list[Tensor]:
    """The maxima of windows of 1, 2, 4 and so on from each cell. Those that wrap round are never read."""
    maxima = [pixels]
    for level in range(levels - 1):
        maxima.append(_larger(maxima[-1], maxima[-1].roll(-(2**level), axis)))
    return maxima


def _larger(first: Tensor, second: Tensor) -> Tensor:
    # The fork gives all of the gradient to one side of a tie, where `maximum` halves it.
    return second.where(second > first, first) if first.requires_grad else first.maximum(second)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [ROIPooling]
