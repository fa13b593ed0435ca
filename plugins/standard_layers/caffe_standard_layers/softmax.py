"""Scores as probabilities."""

from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, axis_of, hookimpl
from caffe_standard_layers.common.engine import Engine


class SoftmaxParams(Params):
    axis: int = Field(1, description="The axis of the classes.")
    engine: Engine = "DEFAULT"


class Softmax(Layer[SoftmaxParams]):
    """`exp(x) / sum(exp(x))` along `axis`."""

    def reshape(self, bottom: Shape) -> Shape:
        axis_of(bottom, self.params.axis)
        return bottom

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom.softmax(self.params.axis)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Softmax]
