"""Depthwise convolution and MAX pooling, which both reduce a small window of each channel on its own."""

import math

import triton
import triton.language as tl
from torch import Tensor

from caffe_core import Activation, Shape
from caffe_standard_layers.common.filters import Geometry
from caffe_standard_layers.common.windows import Windows
from caffe_standard_layers.tuning.epilogue import finish
from caffe_standard_layers.tuning.gpu.activation import activate, split
from caffe_standard_layers.tuning.jobs import Filters
from caffe_standard_layers.tuning.kernels import Kernel
from caffe_standard_layers.tuning.portable import channels_last

LARGEST_WINDOW = 25
"""The loop over a window is unrolled."""

_BLOCK = 1024


def depthwise(job: Filters, shape: Shape) -> Kernel:
    reduce = _reduction(job.geometry, shape, job.geometry.convolved(shape[2:]), job.activation)
    (filters, bias), dtype = job.once(_by_offset), job.target.dtype
    return lambda images, residual=None: reduce(channels_last(images, dtype), filters, bias, residual)


def maximum(windows: Windows, shape: Shape) -> Kernel:
    """Every window must hold some of the input."""
    reduce = _reduction(Geometry(windows.kernel, windows.stride, windows.pad, (1, 1)), shape, windows.count(shape[2:]))
    return lambda images: reduce(channels_last(images, images.dtype), None, None, None)


def _by_offset(job: Filters) -> tuple[Tensor, Tensor]:
    weight, bias = job.folded()
    return weight.flatten(1).T.contiguous(), weight.new_zeros(len(weight)) if bias is None else bias


def _reduction(geometry: Geometry, shape: Shape, size: Shape, activation: Activation | None = None) -> Kernel:
    count, channels = shape[:2]
    pixels, unit = count * math.prod(size), math.gcd(channels, 8)
    limits, remaining = split(activation)
    sizes = (pixels, *shape[2:], *size, channels // unit, *geometry.stride, *geometry.pad, *geometry.dilation)
    launch = _reduce_windows[(math.ceil(pixels * channels / _BLOCK),)]

    def run(images: Tensor, filters: Tensor | None, bias: Tensor | None, residual: Tensor | None) -> Tensor:
        top = images.new_empty(count, *size, channels).permute(0, 3, 1, 2)
        residual = None if residual is None else channels_last(residual, images.dtype)
        launch(images, filters, bias, residual, top, *sizes, *limits, unit, *geometry.kernel, _BLOCK)
        return finish(top, None, remaining)

    return run


@triton.jit(do_not_specialize=range(5, 17))
def _reduce_windows(
    images: tl.tensor,
    filters: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    top: tl.tensor,
    pixels: int,
    height: int,
    width: int,
    top_height: int,
    top_width: int,
    units: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    slope: float,
    low: float,
    high: float,
    UNIT: tl.constexpr,
    KERNEL_H: tl.constexpr,
    KERNEL_W: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A weighted sum, or without filters the maximum. Each row of a block is UNIT channels of one pixel."""
    unit = tl.program_id(0) * (BLOCK // UNIT) + tl.arange(0, BLOCK // UNIT)[:, None]
    pixel, channels = unit // units, units * UNIT
    channel = unit % units * UNIT + tl.arange(0, UNIT)[None, :]
    row = pixel // top_width % top_height * stride_h - pad_h
    column = pixel % top_width * stride_w - pad_w
    image = images + pixel // (top_width * top_height) * height * width * channels + channel

    empty: tl.constexpr = float("-inf") if filters is None else 0.0
    total = tl.full((BLOCK // UNIT, UNIT), empty, tl.float32)
    for offset in tl.static_range(KERNEL_H * KERNEL_W):
        y, x = row + offset // KERNEL_W * dilation_h, column + offset % KERNEL_W * dilation_w
        inside = (pixel < pixels) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
        values = tl.load(image + (y * width + x) * channels, inside, empty).to(tl.float32)
        if filters is None:
            total = tl.maximum(total, values, tl.PropagateNan.ALL)
        else:
            total += values * tl.load(filters + offset * channels + channel).to(tl.float32)

    if filters is not None:
        total += tl.load(bias + channel).to(tl.float32)
        if residual is not None:
            total += tl.load(residual + pixel * channels + channel, pixel < pixels).to(tl.float32)
        total = activate(total, slope, low, high)
    tl.store(top + pixel * channels + channel, total, pixel < pixels)
