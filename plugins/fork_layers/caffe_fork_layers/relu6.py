"""MobileNet's rectifier."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caffe_core import Activation, Elementwise, LayerClass, Params, Trait, hookimpl
from caffe_standard_layers.common.engine import Engine


class ReLU6Params(Params):
    block = "relu6_param"

    negative_slope: float = Field(0, description="The factor for values at or below zero.")
    engine: Engine = "DEFAULT"


class ReLU6(Elementwise[ReLU6Params]):
    """`min(x, 6)` above zero, otherwise `negative_slope * x`."""

    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        slope = self.params.negative_slope
        return functional.leaky_relu(bottom, slope).clamp(max=6) if slope else functional.relu6(bottom)

    def trait(self, rank: int) -> Trait | None:
        return None if self.params.negative_slope else Activation("hardtanh", (0.0, 6.0))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [ReLU6]
