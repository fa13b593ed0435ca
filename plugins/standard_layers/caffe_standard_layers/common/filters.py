"""`convolution_param`, and where a filter falls on its input."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from caffe_core import Filler, Params, Shape, ShapeError, axis_of
from caffe_standard_layers.common.engine import Engine


@dataclass(frozen=True)
class Geometry:
    """A filter's settings, each with one value per spatial axis."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @cached_property
    def extent(self) -> Shape:
        return tuple(dilation * (kernel - 1) + 1 for kernel, dilation in zip(self.kernel, self.dilation, strict=True))

    def inner(self) -> "Geometry":
        """Without the first axis."""
        return Geometry(self.kernel[1:], self.stride[1:], self.pad[1:], self.dilation[1:])

    def overhang(self, size: Shape) -> Shape:
        """How far the first window reaches past the padded input."""
        return tuple(max(0, extent - n - 2 * pad) for n, extent, pad in zip(size, self.extent, self.pad, strict=True))

    def convolved(self, size: Shape) -> Shape:
        # C rounds towards zero, so Caffe allows one window that overhangs by less than the stride.
        if 0 in size or any(over >= stride for over, stride in zip(self.overhang(size), self.stride, strict=True)):
            raise ShapeError(f"the kernel spans {self.extent}, more than the bottom's {size} with pad {self.pad}")
        axes = zip(size, self.extent, self.stride, self.pad, strict=True)
        return tuple(max(0, n + 2 * pad - extent) // stride + 1 for n, extent, stride, pad in axes)

    def deconvolved(self, size: Shape) -> Shape:
        axes = zip(size, self.extent, self.stride, self.pad, strict=True)
        result = tuple(stride * (n - 1) + extent - 2 * pad for n, extent, stride, pad in axes)
        if min((*size, *result), default=1) < 1:
            raise ShapeError(f"pad {self.pad} leaves nothing of a bottom of size {size} and a kernel of {self.kernel}")
        return result

    def suits_torch(self, size: Shape) -> bool:
        """torch refuses an overhanging window, and oneDNN crashes if all along an axis step over the input."""
        axes = zip(size, self.pad, self.stride, self.dilation, strict=True)
        may_miss = not torch.compiler.is_exporting() and any(pad and n < max(steps) for n, pad, *steps in axes)
        return not may_miss and not any(self.overhang(size))

    def padded(self, images: Tensor) -> Tensor:
        """With the padding, and zeros under an overhanging window."""
        axes = reversed(list(zip(self.pad, self.overhang(tuple(images.shape[2:])), strict=True)))
        return functional.pad(images, [n for pad, over in axes for n in (pad, pad + over)])

    def for_torch(self, images: Tensor) -> tuple[Tensor, Shape]:
        """The images, and the padding that is left to torch."""
        if self.suits_torch(tuple(images.shape[2:])):
            return images, self.pad
        return self.padded(images), (0,) * len(self.pad)


POINTWISE = Geometry((1, 1), (1, 1), (0, 0), (1, 1))


class FilterParams(Params):
    block = "convolution_param"

    num_output: int = Field(0, ge=0, description="Not used.")
    bias_term: bool = Field(True, description="Whether to add a bias to each output channel.")
    kernel_size: list[PositiveInt] = Field([], description="The filter's size: one value, or one per spatial axis.")
    stride: list[PositiveInt] = Field([], description="The step between windows, likewise. 1 if not given.")
    pad: list[NonNegativeInt] = Field([], description="Zeros on both sides of each axis, likewise. 0 if not given.")
    dilation: list[PositiveInt] = Field([], description="The step within a window, likewise. 1 if not given.")
    kernel_h: PositiveInt | None = Field(None, description="With kernel_w, in place of kernel_size.")
    kernel_w: PositiveInt | None = Field(None, description="With kernel_h, in place of kernel_size.")
    stride_h: PositiveInt | None = Field(None, description="With stride_w, in place of stride.")
    stride_w: PositiveInt | None = Field(None, description="With stride_h, in place of stride.")
    pad_h: NonNegativeInt | None = Field(None, description="In place of pad; 0 if only pad_w is given.")
    pad_w: NonNegativeInt | None = Field(None, description="In place of pad; 0 if only pad_h is given.")
    group: PositiveInt = Field(1, description="Splits the channels into groups that do not mix.")
    axis: int = Field(1, description="The channel axis. Axes before it are the batch, those after it spatial.")
    weight_filler: Filler | None = Field(None, description="Constant 0 if not given.")
    bias_filler: Filler | None = Field(None, description="Constant 0 if not given.")
    force_nd_im2col: bool = Field(False, description="Accepted, and has no effect.")
    engine: Engine = "DEFAULT"

    @model_validator(mode="after")
    def _one_spelling_each(self) -> Self:
        for name, prefix in (("kernel_size", "kernel"), ("stride", "stride"), ("pad", "pad")):
            pair = (getattr(self, f"{prefix}_h"), getattr(self, f"{prefix}_w"))
            if pair != (None, None) and getattr(self, name):
                raise ValueError(f"give {name}, or {prefix}_h and {prefix}_w, but not both")
            if pair.count(None) == 1 and prefix != "pad":
                raise ValueError(f"give both {prefix}_h and {prefix}_w")
        if not self.kernel_size and self.kernel_h is None:
            raise ValueError("convolution_param needs kernel_size, or kernel_h and kernel_w")
        return self

    def geometry(self, spatial_axes: int) -> Geometry:
        def per_axis(name: str, values: list[int], default: int, *pair: int | None) -> Shape:
            if any(each is not None for each in pair):
                values = [each or 0 for each in pair]
            if len(values) not in (0, 1, spatial_axes):
                raise ShapeError(f"{name} is given for {len(values)} spatial axes, but the bottom has {spatial_axes}")
            return tuple(values if len(values) == spatial_axes else (values or [default]) * spatial_axes)

        return Geometry(
            per_axis("the kernel", self.kernel_size, 1, self.kernel_h, self.kernel_w),
            per_axis("stride", self.stride, 1, self.stride_h, self.stride_w),
            per_axis("pad", self.pad, 0, self.pad_h, self.pad_w),
            per_axis("dilation", self.dilation, 1),
        )

    def split(self, bottom: Shape) -> tuple[Shape, int, Shape]:
        """A shape's batch axes, channels and spatial axes."""
        axis = axis_of(bottom, self.axis)
        return tuple(bottom[:axis]), bottom[axis], tuple(bottom[axis + 1 :])

    def as_images(self, bottom: Tensor) -> tuple[Shape, Tensor]:
        """The batch axes, and the bottom with one batch axis in their place."""
        batch, channels, size = self.split(tuple(bottom.shape))
        return batch, bottom if len(batch) == 1 else bottom.reshape(math.prod(batch), channels, *size)


class ConvolutionParams(FilterParams):
    num_output: int = Field(gt=0, description="The number of output channels.")
