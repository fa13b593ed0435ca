"""Scores as probabilities."""

from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Pass, Plan, Shape, Stage, axis_of, hookimpl
from caffe_standard_layers.common.engine import Engine

_LANES = 16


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


def _vectorise_across_items(plan: Plan) -> None:
    """On a CPU torch vectorises along a last axis, which for two classes is ten times slower than across them."""
    for step, layer in plan.steps_of(Softmax):
        *items, classes = shape = plan.shapes[step.outputs[0]]
        is_last = axis_of(shape, layer.params.axis) == len(items)
        if plan.target.device.type == "cpu" and is_last and classes < _LANES and items and items[-1] > 4 * _LANES:
            plan.fuse([step], lambda scores: scores.mT.softmax(-2).mT, step.inputs)


@hookimpl
def caffe_passes() -> list[Pass]:
    return [Pass(_vectorise_across_items, Stage.LOWER)]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Softmax]
