"""A step function."""

from pydantic import Field
from torch import Tensor

from caffe_core import Elementwise, LayerClass, Params, hookimpl


class ThresholdParams(Params):
    threshold: float = Field(0, description="Values above it give 1.")


class Threshold(Elementwise[ThresholdParams]):
    """1 where `x > threshold`, otherwise 0. It passes no gradient."""

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom.detach().clone().gt_(self.params.threshold)  # as floats, torch vectorises it


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Threshold]
