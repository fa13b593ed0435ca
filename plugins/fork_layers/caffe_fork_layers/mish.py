"""The activation of YOLOv4."""

from torch import Tensor
from torch.nn import functional

from caffe_core import Blocks, Elementwise, LayerClass, hookimpl


class Mish(Elementwise[Blocks]):
    """`x * tanh(log(1 + exp(x)))`. From Misra, "Mish" (2019)."""

    itemwise = True
    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        return functional.mish(bottom)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Mish]
