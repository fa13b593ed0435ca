"""The logarithm."""

from torch import Tensor

from caffe_core import Elementwise, LayerClass, ParameterError, hookimpl
from caffe_standard_layers.common.exponent import ExponentParams


class LogParams(ExponentParams):
    block = "log_param"


class Log(Elementwise[LogParams]):
    """`log_base(shift + scale x)`."""

    def setup(self) -> None:
        if self.params.base == 1:
            raise ParameterError("there is no logarithm to base 1")

    def forward(self, bottom: Tensor) -> Tensor:
        return (bottom * self.params.scale + self.params.shift).log() / self.params.log_base


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Log]
