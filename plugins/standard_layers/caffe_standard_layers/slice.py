"""Cutting a blob along an axis."""

from itertools import pairwise
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, Tops, at_least, axis_of, hookimpl


class SliceParams(Params):
    axis: int = Field(1, description="The axis to cut along.")
    slice_point: list[NonNegativeInt] = Field([], description="Where to cut. If not given, into equal parts.")
    slice_dim: NonNegativeInt | None = Field(None, description="The old name of axis.")

    @model_validator(mode="after")
    def _one_axis(self) -> Self:
        if {"axis", "slice_dim"} <= self.model_fields_set:
            raise ValueError("slice_dim is the old name of axis; give only one of them")
        return self


class Slice(Layer[SliceParams]):
    """Cuts the bottom along `axis` into one part for each top."""

    tops = at_least(1)
    accepts_half = True

    def setup(self) -> None:
        self.axis = self.params.axis if self.params.slice_dim is None else self.params.slice_dim

    @property
    def itemwise(self) -> bool:  # type: ignore[override]
        return self.axis > 0

    def reshape(self, bottom: Shape) -> list[Shape]:
        axis, points, tops = axis_of(bottom, self.axis), self.params.slice_point, self.context.tops
        sizes = self._sizes(bottom[axis])
        if points and len(points) != tops - 1:
            raise ShapeError(f"{tops} top(s) need {tops - 1} slice_point(s), not {len(points)}")
        if points and min(sizes) < 1:
            raise ShapeError(f"slice_point {points} must rise from above 0 to below {bottom[axis]}, the axis's size")
        if sum(sizes) != bottom[axis]:
            raise ShapeError(f"axis {axis} of {bottom} does not divide into {tops} equal parts; give slice_point")
        return [(*bottom[:axis], size, *bottom[axis + 1 :]) for size in sizes]

    def forward(self, bottom: Tensor) -> Tops:
        return bottom.split_with_sizes(self._sizes(bottom.shape[self.axis]), self.axis)

    def _sizes(self, size: int) -> list[int]:
        if self.params.slice_point:
            return [end - start for start, end in pairwise([0, *self.params.slice_point, size])]
        return [size // self.context.tops] * self.context.tops


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Slice]
