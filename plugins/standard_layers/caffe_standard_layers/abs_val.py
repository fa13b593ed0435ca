"""The absolute value."""

from torch import Tensor

from caffe_core import Blocks, Elementwise, LayerClass, hookimpl


class AbsVal(Elementwise[Blocks]):
    """`|x|`."""

    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom.abs()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [AbsVal]
