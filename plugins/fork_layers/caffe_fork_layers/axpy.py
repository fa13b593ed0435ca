"""The scaling and the shortcut of a squeeze-and-excitation block, in one."""

import torch
from torch import Tensor

from caffe_core import Blocks, Layer, LayerClass, Shape, ShapeError, hookimpl


class Axpy(Layer[Blocks]):
    """`a * x + y`, where a has one value for each item and channel: (N, C) or (N, C, 1, 1).

    From Hu et al., "Squeeze-and-Excitation Networks" (2018).
    """

    itemwise = True
    bottoms = 3
    accepts_half = True

    def reshape(self, a: Shape, x: Shape, y: Shape) -> Shape:
        if x != y:
            raise ShapeError(f"the last two bottoms need one shape, but they have {x} and {y}")
        if len(x) < 2 or a[:2] != x[:2] or set(a[2:]) - {1}:
            raise ShapeError(f"the first bottom needs one value for each item and channel of {x}, not shape {a}")
        return x

    def forward(self, a: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return torch.addcmul(y, x, a.reshape(*x.shape[:2], *(1,) * (x.ndim - 2)))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Axpy]
