"""The logistic function."""

from torch import Tensor

from caffe_core import Activation, Elementwise, LayerClass, Params, Trait, hookimpl
from caffe_standard_layers.common.engine import Engine


class SigmoidParams(Params):
    engine: Engine = "DEFAULT"


class Sigmoid(Elementwise[SigmoidParams]):
    """`1 / (1 + exp(-x))`."""

    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom.sigmoid()

    def trait(self, rank: int) -> Trait | None:
        return Activation("sigmoid")


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Sigmoid]
