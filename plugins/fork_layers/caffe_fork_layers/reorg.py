"""YOLOv2's passthrough layer."""

from pydantic import Field, PositiveInt
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, hookimpl, require_axes


class ReorgParams(Params):
    stride: PositiveInt = Field(description="The factor s.")
    reverse: bool = Field(False, description="Move channels into space instead.")


class Reorg(Layer[ReorgParams]):
    """(N, C, H, W) becomes (N, C s^2, H / s, W / s), in Darknet's order, which is not that of space-to-depth.

    From Redmon and Farhadi, "YOLO9000" (2017).
    """

    accepts_half = True

    def reshape(self, bottom: Shape) -> Shape:
        require_axes(bottom, "batch", "channels", "height", "width")
        (batch, channels, height, width), stride = bottom, self.params.stride
        if channels % stride**2:
            raise ShapeError(f"the square of stride {stride} must divide the bottom's {channels} channels")
        if self.params.reverse:
            return batch, channels // stride**2, height * stride, width * stride
        if height % stride or width % stride:
            raise ShapeError(f"stride {stride} must divide the bottom's height {height} and width {width}")
        return batch, channels * stride**2, height // stride, width // stride

    def forward(self, bottom: Tensor) -> Tensor:
        (batch, channels, height, width), stride = bottom.shape, self.params.stride
        fewer = channels // stride**2
        if self.params.reverse:
            moved = bottom.reshape(batch, stride, stride, fewer, height, width).permute(0, 3, 4, 1, 5, 2)
        else:
            moved = bottom.reshape(batch, fewer, height, stride, width, stride).permute(0, 3, 5, 1, 2, 4)
        return moved.reshape(self.reshape(tuple(bottom.shape)))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Reorg]
