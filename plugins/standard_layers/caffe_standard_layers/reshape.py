"""The same values under another shape."""

import math
from typing import Annotated

from pydantic import Field, field_validator
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, hookimpl


class NewShape(Params):
    dim: list[Annotated[int, Field(ge=-1)]] = Field([], description="0 copies the bottom's size; -1 is inferred.")

    @field_validator("dim")
    @classmethod
    def _one_unknown(cls, dim: list[int]) -> list[int]:
        if dim.count(-1) > 1:
            raise ValueError("may be -1 only once")
        return dim


class ReshapeParams(Params):
    shape: NewShape = Field(NewShape(), description="The axes that take the place of the replaced ones.")
    axis: int = Field(0, description="The first axis to replace; -1 is after the last.")
    num_axes: int = Field(-1, ge=-1, description="How many axes to replace; -1 is all from `axis` on.")


class Reshape(Layer[ReshapeParams]):
    """Replaces `num_axes` axes from `axis` on by `shape`, and keeps the values in their order."""

    accepts_half = True

    def reshape(self, bottom: Shape) -> Shape:
        params, dims = self.params, self.params.shape.dim
        start = params.axis if params.axis >= 0 else len(bottom) + params.axis + 1
        end = len(bottom) if params.num_axes == -1 else start + params.num_axes
        if not 0 <= start <= end <= len(bottom):
            raise ShapeError(
                f"axis {params.axis} and num_axes {params.num_axes} run outside a bottom of shape {bottom}"
            )
        if 0 in dims[len(bottom) - start :]:
            raise ShapeError(f"a dim of 0 in {dims} has no axis to copy in a bottom of shape {bottom}")
        top = [*bottom[:start], *(dim or bottom[start + at] for at, dim in enumerate(dims)), *bottom[end:]]
        count = math.prod(bottom)
        if -1 in dims:
            unknown = start + dims.index(-1)
            others = top[:unknown] + top[unknown + 1 :]
            # An empty batch that is copied says nothing about the size, but the other axes still do.
            sizes = filter(None, bottom) if 0 in others else bottom
            top[unknown] = math.prod(sizes) // math.prod(filter(None, others))
        if math.prod(top) != count:
            raise ShapeError(f"the {count} values of a bottom of shape {bottom} do not fit dim {dims}")
        return tuple(top)

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom.reshape(self.reshape(tuple(bottom.shape)))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Reshape]
