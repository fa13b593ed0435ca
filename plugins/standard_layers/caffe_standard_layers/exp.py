"""The exponential."""

from torch import Tensor

from caffe_core import Elementwise, LayerClass, hookimpl
from caffe_standard_layers.common.exponent import ExponentParams


class ExpParams(ExponentParams):
    block = "exp_param"


class Exp(Elementwise[ExpParams]):
    """`base^(shift + scale x)`."""

    def forward(self, bottom: Tensor) -> Tensor:
        params = self.params
        return (bottom * (params.scale * params.log_base) + params.shift * params.log_base).exp()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Exp]
