"""A sink for blobs that should not be outputs."""

from torch import Tensor

from caffe_core import Blocks, Layer, LayerClass, Shape, Tops, at_least, hookimpl


class Silence(Layer[Blocks]):
    """Reads its bottoms, so that they are not outputs of the net, and does nothing."""

    bottoms = at_least(1)
    tops = 0
    accepts_half = True

    def reshape(self, *bottoms: Shape) -> list[Shape]:
        return []

    def forward(self, *bottoms: Tensor) -> Tops:
        return ()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Silence]
