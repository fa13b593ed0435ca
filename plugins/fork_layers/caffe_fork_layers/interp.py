"""DeepLab's and PSPNet's bilinear resizing."""

from typing import Self

from pydantic import Field, NonPositiveInt, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, hookimpl, require_axes


class InterpParams(Params):
    height: PositiveInt | None = Field(None, description="With width, the top's size.")
    width: PositiveInt | None = Field(None, description="With height, the top's size.")
    zoom_factor: PositiveInt | None = Field(None, description="A side of n becomes (n - 1) * zoom_factor + 1.")
    shrink_factor: PositiveInt | None = Field(None, description="A side of n becomes (n - 1) // shrink_factor + 1.")
    pad_beg: NonPositiveInt = Field(0, description="Minus the rows and columns to cut off the start first.")
    pad_end: NonPositiveInt = Field(0, description="Minus those to cut off the end.")

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if not (self.zoom_factor or self.shrink_factor or (self.height and self.width)):
            raise ValueError("interp_param needs zoom_factor, shrink_factor, or height and width")
        return self

    def resized(self, size: Shape) -> Shape:
        # The fork's order: one factor alone, then height and width, then both factors.
        if self.height and self.width and (self.zoom_factor is None) == (self.shrink_factor is None):
            return self.height, self.width
        return tuple((side - 1) // (self.shrink_factor or 1) * (self.zoom_factor or 1) + 1 for side in size)


class Interp(Layer[InterpParams]):
    """Resizes each plane bilinearly, with its corner pixels staying in the corners."""

    itemwise = True

    def reshape(self, bottom: Shape) -> Shape:
        require_axes(bottom, "batch", "channels", "height", "width")
        size = tuple(side + self.params.pad_beg + self.params.pad_end for side in bottom[2:])
        if min(size) < 1:
            raise ShapeError(f"pad_beg and pad_end leave nothing of a bottom of shape {bottom}")
        return *bottom[:2], *self.params.resized(size)

    def forward(self, bottom: Tensor) -> Tensor:
        inner = slice(-self.params.pad_beg, self.params.pad_end or None)
        bottom = bottom[..., inner, inner]
        size = self.params.resized(tuple(bottom.shape[2:]))
        return functional.interpolate(bottom, size, mode="bilinear", align_corners=True)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Interp]
