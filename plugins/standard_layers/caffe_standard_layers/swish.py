"""The self-gated activation."""

from pydantic import Field
from torch import Tensor

from caffe_core import Activation, Elementwise, LayerClass, Params, Trait, hookimpl


class SwishParams(Params):
    beta: float = Field(1, description="The gate's steepness.")


class Swish(Elementwise[SwishParams]):
    """`x sigmoid(beta x)`. From Ramachandran, Zoph and Le, "Searching for Activation Functions" (2017)."""

    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom * (self.params.beta * bottom).sigmoid()

    def trait(self, rank: int) -> Trait | None:
        return Activation("silu") if self.params.beta == 1 else None


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Swish]
