"""One blob under several names."""

from torch import Tensor

from caffe_core import Blocks, Identity, Layer, LayerClass, Shape, Tops, Trait, at_least, hookimpl


class Split(Layer[Blocks]):
    """Every top equals the bottom, whose gradient is the sum of theirs."""

    tops = at_least(1)
    accepts_half = True

    def reshape(self, bottom: Shape) -> list[Shape]:
        return [bottom] * self.context.tops

    def forward(self, bottom: Tensor) -> Tops:
        return [bottom] * self.context.tops

    def trait(self, rank: int) -> Trait | None:
        return Identity()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Split]
