"""Reordering axes."""

from pydantic import Field, NonNegativeInt, field_validator
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, axis_of, hookimpl


class PermuteParams(Params):
    order: list[NonNegativeInt] = Field([], description="The axes to put first. The others follow in their order.")

    @field_validator("order")
    @classmethod
    def _each_once(cls, order: list[int]) -> list[int]:
        if len(set(order)) < len(order):
            raise ValueError("names an axis twice")
        return order


class Permute(Layer[PermuteParams]):
    """Axis i of the top is axis `order[i]` of the bottom."""

    accepts_half = True

    @property
    def itemwise(self) -> bool:  # type: ignore[override]
        return self.params.order[:1] in ([], [0])

    def reshape(self, bottom: Shape) -> Shape:
        return tuple(bottom[axis_of(bottom, axis, "order")] for axis in self._order(len(bottom)))

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom.permute(self._order(bottom.ndim))

    def _order(self, rank: int) -> list[int]:
        return list(dict.fromkeys([*self.params.order, *range(rank)]))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Permute]
