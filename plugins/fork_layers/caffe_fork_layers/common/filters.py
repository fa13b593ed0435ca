"""The fields that forks added to `convolution_param`."""

from dataclasses import replace
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from caffe_core import ShapeError
from caffe_standard_layers.common.filters import ConvolutionParams, Geometry

_KERNEL_CHOICE = "A fork's choice of kernel. Accepted, and has no effect."


class ForkConvolutionParams(ConvolutionParams):
    hole: PositiveInt | None = Field(None, description="DeepLab's name for dilation.")
    hole_h: PositiveInt | None = Field(None, description="With hole_w, in place of hole.")
    hole_w: PositiveInt | None = Field(None, description="With hole_h, in place of hole.")
    conv_algorithm: str = Field("", description=_KERNEL_CHOICE)
    cudnn_convolution_algo_seeker: str = Field("", description=_KERNEL_CHOICE)
    conv_algos_override: str = Field("", description=_KERNEL_CHOICE)

    @model_validator(mode="after")
    def _one_dilation(self) -> Self:
        given = self.model_fields_set & {"dilation", "hole", "hole_h", "hole_w"}
        if given not in (set(), {"dilation"}, {"hole"}, {"hole_h", "hole_w"}):
            raise ValueError("give one of dilation, hole, and hole_h with hole_w")
        return self

    def geometry(self, spatial_axes: int) -> Geometry:
        geometry = super().geometry(spatial_axes)
        if self.hole_h and self.hole_w:
            if spatial_axes != 2:
                raise ShapeError(f"hole_h and hole_w are for 2 spatial axes, but the bottom has {spatial_axes}")
            return replace(geometry, dilation=(self.hole_h, self.hole_w))
        return replace(geometry, dilation=(self.hole,) * spatial_axes) if self.hole else geometry
