"""The windows of a convolution, laid out as channels."""

import math

from torch import Tensor

from caffe_core import Layer, LayerClass, Shape, hookimpl
from caffe_standard_layers.common.filters import FilterParams


class Im2col(Layer[FilterParams]):
    """Gives each position the values under its window: (N, C, ...) becomes (N, C * prod(kernel), ...)."""

    def reshape(self, bottom: Shape) -> Shape:
        batch, channels, size = self.params.split(bottom)
        geometry = self.params.geometry(len(size))
        return (*batch, channels * math.prod(geometry.kernel), *geometry.convolved(size))

    def forward(self, bottom: Tensor) -> Tensor:
        _, images = self.params.as_images(bottom)
        axes = images.ndim - 2
        geometry = self.params.geometry(axes)
        windows = geometry.padded(images)
        for axis in range(axes):
            windows = windows.unfold(2 + axis, geometry.extent[axis], geometry.stride[axis])
            windows = windows[..., :: geometry.dilation[axis]]
        positions, offsets = range(2, 2 + axes), range(2 + axes, 2 + 2 * axes)
        return windows.permute(0, 1, *offsets, *positions).reshape(self.reshape(tuple(bottom.shape)))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Im2col]
