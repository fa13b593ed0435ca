"""Dropout."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caffe_core import Elementwise, Identity, LayerClass, Params, Trait, hookimpl


class DropoutParams(Params):
    dropout_ratio: float = Field(0.5, ge=0, lt=1, description="The chance that a value is dropped.")


class Dropout(Elementwise[DropoutParams]):
    """In training, zeroes values at random and divides the rest by `1 - dropout_ratio`. Otherwise does nothing."""

    accepts_half = True

    def setup(self) -> None:
        self.random = self.context.training

    def forward(self, bottom: Tensor) -> Tensor:
        ratio = self.params.dropout_ratio
        if self.context.training and bottom.is_cpu:  # where torch's own draws take five times as long
            return bottom * torch.rand_like(bottom).ge_(ratio).div_(1 - ratio)
        return functional.dropout(bottom, ratio, self.context.training)

    def trait(self, rank: int) -> Trait | None:
        return None if self.context.training else Identity()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Dropout]
