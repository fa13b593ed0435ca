"""Position-sensitive average pooling of regions."""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, hookimpl
from caffe_detection.common.regions import cells, count_regions, cuts, rounded, split_regions


class PSROIPoolingParams(Params):
    block = "psroi_pooling_param"

    spatial_scale: PositiveFloat = Field(description="Turns the regions' coordinates into the map's.")
    output_dim: PositiveInt = Field(description="The number of output channels.")
    group_size: PositiveInt = Field(description="The number of bins along each side of a region.")


class PSROIPooling(Layer[PSROIPoolingParams]):
    """Averages each bin of each region in a channel of its own: (N, D g g, H, W) and (R, 5) give (R, D, g, g).

    Bin (i, j) of output d reads channel `(d g + i) g + j`. A region is (image, x1, y1, x2, y2), rounded and then
    scaled, with both ends included. An empty bin gives 0. From Dai et al., "R-FCN" (2016).
    """

    bottoms = 2

    def reshape(self, features: Shape, regions: Shape) -> Shape:
        count, outputs, bins = count_regions(features, regions), self.params.output_dim, self.params.group_size
        if features[1] != outputs * bins * bins:
            raise ShapeError(
                f"output_dim {outputs} and group_size {bins} need {outputs * bins * bins} channels, not {features[1]}"
            )
        return count, outputs, bins, bins

    def forward(self, features: Tensor, regions: Tensor) -> Tensor:
        (batch, channels, height, width), bins = features.shape, self.params.group_size
        image, corners = split_regions(regions, batch, self.context.place)
        x1, y1, x2, y2 = rounded(corners).unbind(1)
        upper, lower = (row[:, None, :, None] for row in self._bins(y1, y2, height))
        left, right = (column[:, None, None, :] for column in self._bins(x1, x2, width))

        # A bin's sum is a difference of running sums, which would lose its digits in fp32.
        sums = functional.pad(features, (1, 0, 1, 0)).cumsum(3, dtype=torch.float64).cumsum(2)
        channel = torch.arange(channels, device=features.device).view(-1, bins, bins)

        def up_to(row: Tensor, column: Tensor) -> Tensor:
            return sums[image[:, None, None, None], channel, row, column]

        total = (up_to(lower, right) - up_to(lower, left)) - (up_to(upper, right) - up_to(upper, left))
        return (total / ((lower - upper) * (right - left)).clamp(min=1)).to(features.dtype)

    def _bins(self, first: Tensor, last: Tensor, size: int) -> tuple[Tensor, Tensor]:
        start, end = first * self.params.spatial_scale, (last + 1) * self.params.spatial_scale
        marks = cuts((end - start).clamp(min=0.1), self.params.group_size) + start[:, None]
        return cells(marks[:, :-1].floor(), marks[:, 1:].ceil(), size)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [PSROIPooling]
