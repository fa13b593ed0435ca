"""The hyperbolic tangent."""

from torch import Tensor

from caffe_core import Activation, Elementwise, LayerClass, Params, Trait, hookimpl
from caffe_standard_layers.common.engine import Engine


class TanHParams(Params):
    block = "tanh_param"

    engine: Engine = "DEFAULT"


class TanH(Elementwise[TanHParams]):
    """`tanh(x)`."""

    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom.tanh()

    def trait(self, rank: int) -> Trait | None:
        return Activation("tanh")


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [TanH]
