"""waifu2x's crop."""

from pydantic import Field, NonNegativeInt
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, hookimpl


class CropCenterParams(Params):
    crop_size: list[NonNegativeInt] = Field(description="For each axis, how much comes off each of its ends.")


class CropCenter(Layer[CropCenterParams]):
    """Each axis becomes `n - 2 crop_size`."""

    accepts_half = True

    def reshape(self, bottom: Shape) -> Shape:
        margins = self.params.crop_size
        if len(margins) != len(bottom):
            raise ShapeError(f"needs one crop_size for each axis of {bottom}, not {len(margins)}")
        if any(margin and size <= 2 * margin for size, margin in zip(bottom, margins, strict=True)):
            raise ShapeError(f"crop_size {tuple(margins)} leaves nothing of a bottom of shape {bottom}")
        return tuple(size - 2 * margin for size, margin in zip(bottom, margins, strict=True))

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom[tuple(slice(margin, -margin or None) for margin in self.params.crop_size)]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [CropCenter]
