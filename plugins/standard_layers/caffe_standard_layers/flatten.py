"""Merging neighbouring axes."""

import math

from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, axis_of, hookimpl


class FlattenParams(Params):
    axis: int = Field(1, description="The first axis to merge.")
    end_axis: int = Field(-1, description="The last axis to merge.")


class Flatten(Layer[FlattenParams]):
    """Merges the axes from `axis` to `end_axis`, inclusive, into one."""

    accepts_half = True

    @property
    def itemwise(self) -> bool:  # type: ignore[override]
        return self.params.axis > 0

    def reshape(self, bottom: Shape) -> Shape:
        start, end = axis_of(bottom, self.params.axis), axis_of(bottom, self.params.end_axis, "end_axis") + 1
        if end < start:
            raise ShapeError(f"end_axis {self.params.end_axis} comes before axis {self.params.axis} in {bottom}")
        return (*bottom[:start], math.prod(bottom[start:end]), *bottom[end:])

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom.flatten(self.params.axis, self.params.end_axis)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Flatten]
