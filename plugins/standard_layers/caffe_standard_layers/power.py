"""A scale, a shift and a power."""

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import ChannelAffine, Elementwise, LayerClass, Params, Pass, Trait, hookimpl
from caffe_standard_layers.tuning.affines import MERGE_AFFINES


class PowerParams(Params):
    power: float = Field(1, description="The exponent.")
    scale: float = Field(1, description="Multiplies x.")
    shift: float = Field(0, description="Added to the scaled x.")


class Power(Elementwise[PowerParams]):
    """`(shift + scale x)^power`."""

    def forward(self, bottom: Tensor) -> Tensor:
        params = self.params
        # With no x in the formula, autograd could otherwise multiply an infinite slope by zero.
        base = bottom * params.scale + params.shift if params.scale else torch.full_like(bottom, params.shift)
        return base if params.power == 1 else base.pow(params.power)

    def trait(self, rank: int) -> Trait | None:
        return ChannelAffine(self.params.scale, self.params.shift) if self.params.power == 1 else None


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Power]


@hookimpl
def caffe_passes() -> list[Pass]:
    return [MERGE_AFFINES]
