"""The sum, product or maximum of several bottoms."""

from functools import reduce
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, ParameterError, Params, Shape, ShapeError, Sum, Trait, at_least, hookimpl


class EltwiseParams(Params):
    operation: Literal["PROD", "SUM", "MAX"] = Field("SUM", description="How the bottoms are combined.")
    coeff: list[float] = Field([], description="For SUM, a factor for each bottom.")
    stable_prod_grad: bool = Field(True, description="Accepted, and has no effect.")


class Eltwise(Layer[EltwiseParams]):
    """Combines bottoms of one shape, element by element. Nothing is broadcast."""

    itemwise = True
    bottoms = at_least(2)
    accepts_half = True

    def setup(self) -> None:
        if self.params.coeff and self.params.operation == "PROD":
            raise ParameterError("coeff does not apply to PROD; remove it, or use SUM")

    def reshape(self, *bottoms: Shape) -> Shape:
        if len(self.params.coeff) not in (0, len(bottoms)):
            raise ParameterError(f"needs one coeff for each of its {len(bottoms)} bottoms, or none")
        for index, shape in enumerate(bottoms):
            if shape != bottoms[0]:
                raise ShapeError(f"bottoms need one shape, but bottom 0 has {bottoms[0]} and bottom {index} {shape}")
        return bottoms[0]

    def forward(self, *bottoms: Tensor) -> Tensor:
        first, second, *rest = bottoms
        if self.params.operation == "PROD":
            return reduce(torch.mul, bottoms)
        if self.params.operation == "MAX":
            if not any(bottom.requires_grad for bottom in bottoms):
                return reduce(torch.maximum, bottoms)
            # In a tie Caffe gives the whole gradient to the second bottom, where torch.maximum would halve it.
            return reduce(lambda top, other: torch.where(other > top, other, top), (first, *rest), second)
        factors = self.params.coeff or [1] * len(bottoms)
        top = first if factors[0] == 1 else first * factors[0]
        for factor, bottom in zip(factors[1:], bottoms[1:], strict=True):
            top = top.add(bottom, alpha=factor)
        return top

    def trait(self, rank: int) -> Trait | None:
        is_sum = self.params.operation == "SUM" and self.params.coeff in ([], [1, 1])
        return Sum() if is_sum and self.context.bottoms == 2 else None


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Eltwise]
