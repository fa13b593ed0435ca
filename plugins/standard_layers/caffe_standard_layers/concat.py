"""Joining blobs along an axis."""

from typing import Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Selection, Shape, ShapeError, Trait, at_least, axis_of, hookimpl


class ConcatParams(Params):
    axis: int = Field(1, description="The axis to join along.")
    concat_dim: NonNegativeInt | None = Field(None, description="The old name of axis.")

    @model_validator(mode="after")
    def _one_axis(self) -> Self:
        if {"axis", "concat_dim"} <= self.model_fields_set:
            raise ValueError("concat_dim is the old name of axis; give only one of them")
        return self


class Concat(Layer[ConcatParams]):
    """Joins the bottoms, in order, along `axis`. Their other axes must be equal."""

    bottoms = at_least(1)
    accepts_half = True

    def setup(self) -> None:
        self.axis = self.params.axis if self.params.concat_dim is None else self.params.concat_dim

    @property
    def itemwise(self) -> bool:  # type: ignore[override]
        return self.axis > 0

    def reshape(self, *bottoms: Shape) -> Shape:
        first, axis = bottoms[0], axis_of(bottoms[0], self.axis)
        for index, shape in enumerate(bottoms):
            if len(shape) != len(first) or shape[:axis] + shape[axis + 1 :] != first[:axis] + first[axis + 1 :]:
                raise ShapeError(
                    f"bottoms may differ only along axis {axis}, but bottom 0 has shape {first} "
                    f"and bottom {index} has {shape}"
                )
        return (*first[:axis], sum(shape[axis] for shape in bottoms), *first[axis + 1 :])

    def forward(self, *bottoms: Tensor) -> Tensor:
        return torch.cat(bottoms, self.axis)

    def trait(self, rank: int) -> Trait | None:
        return Selection()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Concat]
