"""The rectifier."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caffe_core import Activation, Elementwise, LayerClass, Params, Trait, hookimpl
from caffe_standard_layers.common.engine import Engine


class ReLUParams(Params):
    block = "relu_param"

    negative_slope: float = Field(0, description="The factor for values at or below zero.")
    engine: Engine = "DEFAULT"


class ReLU(Elementwise[ReLUParams]):
    """`x` above zero, otherwise `negative_slope * x`."""

    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        slope = self.params.negative_slope
        return functional.leaky_relu(bottom, slope) if slope else bottom.relu()

    def trait(self, rank: int) -> Trait | None:
        slope = self.params.negative_slope
        return Activation("leaky_relu", (slope,)) if slope else Activation("relu")


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [ReLU]
