"""Repeating a blob along an axis."""

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, axis_of, hookimpl


class TileParams(Params):
    axis: int = Field(1, description="The axis to repeat along.")
    tiles: int = Field(gt=0, description="The number of copies.")


class Tile(Layer[TileParams]):
    """Joins `tiles` copies of the bottom: (..., D, ...) becomes (..., tiles * D, ...)."""

    accepts_half = True

    def reshape(self, bottom: Shape) -> Shape:
        axis = axis_of(bottom, self.params.axis)
        return (*bottom[:axis], bottom[axis] * self.params.tiles, *bottom[axis + 1 :])

    def forward(self, bottom: Tensor) -> Tensor:
        # Caffe repeats the whole axis (a b a b); repeat_interleave would give a a b b.
        repeats = [1] * bottom.ndim
        repeats[self.params.axis] = self.params.tiles
        return torch.tile(bottom, repeats)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Tile]
