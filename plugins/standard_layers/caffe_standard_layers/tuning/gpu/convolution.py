"""Convolution as a matrix product on the tensor cores, with each window gathered as it is loaded.

The tensor cores multiply only 11 of fp32's 24 bits. So for fp32 each factor is split into a high and a low part, and
three of the four products are summed. That is as exact as fp32 multiplication, and several times as fast.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from caffe_core import Shape
from caffe_standard_layers.tuning.epilogue import finish
from caffe_standard_layers.tuning.gpu.activation import activate, split
from caffe_standard_layers.tuning.jobs import Filters
from caffe_standard_layers.tuning.kernels import Kernel
from caffe_standard_layers.tuning.portable import channels_last

# Channels are padded to a multiple of this, so that loads can be several values wide.
_LEAST_UNIT = 4


class Tile(NamedTuple):
    """The share of the product that one block of threads works on."""

    pixels: int
    outputs: int
    depth: int
    warps: int = 4
    stages: int = 4


# The first tile that makes at least so many blocks, as timed over four nets' layers on an H100.
_FOR_FP32 = (
    (Tile(128, 64, 32, 4, 3), 400),
    (Tile(64, 64, 32, 4, 3), 128),
    (Tile(64, 32, 64, 4, 3), 32),
    (Tile(16, 16, 128, 2), 0),
)
_FOR_TF32 = ((Tile(128, 128, 32, 8, 3), 128), (Tile(128, 64, 32, 4, 3), 128), (Tile(32, 32, 64), 0))
_FOR_HALF = (
    (Tile(128, 128, 64, 8, 3), 128),
    (Tile(128, 64, 32), 128),
    (Tile(64, 32, 64), 128),
    (Tile(16, 32, 128, 2), 0),
)
_NARROW = Tile(128, 32, 32)


def tile_for(pixels: int, outputs: int, precision: str) -> Tile:
    if outputs <= _NARROW.outputs and _blocks(_NARROW, pixels, outputs) >= 128:
        return _NARROW
    tiles = {"fp32": _FOR_FP32, "tf32": _FOR_TF32}.get(precision, _FOR_HALF)
    fitting = ((tile, least) for tile, least in tiles if tile.outputs < 2 * max(outputs, _NARROW.outputs))
    return next(tile for tile, least in fitting if _blocks(tile, pixels, outputs) >= least)


def convolution(job: Filters, shape: Shape, tile: Tile | None = None) -> Kernel:
    filters, remainders, bias = job.once(_packed)
    outputs, channels, geometry, dtype = filters.shape[0], filters.shape[3], job.geometry, job.target.dtype
    size = geometry.convolved(shape[2:])
    pixels = shape[0] * math.prod(size)
    tile = tile or tile_for(pixels, outputs, job.target.precision)
    in_unit, out_unit = math.gcd(channels, 8), 1 if outputs % 8 else 8
    limits, remaining = split(job.activation)
    arguments = (
        *(pixels, *shape[2:], *size, channels // in_unit, outputs // out_unit),
        *(*geometry.kernel, *geometry.stride, *geometry.pad, *geometry.dilation, *limits),
        *(in_unit, out_unit, geometry.kernel == (1, 1) and not any(geometry.pad), *tile[:3]),
    )
    launch = _convolve[(_blocks(tile, pixels, outputs),)]

    def run(images: Tensor, residual: Tensor | None = None) -> Tensor:
        if channels == shape[1]:
            padded = channels_last(images, dtype)
        else:
            padded = images.new_zeros((shape[0], *shape[2:], channels), dtype=dtype)
            padded[..., : shape[1]] = images.permute(0, 2, 3, 1)
        top = padded.new_empty(shape[0], *size, outputs).permute(0, 3, 1, 2)
        residual = None if residual is None else channels_last(residual, dtype)
        launch(
            padded, filters, remainders, bias, residual, top, *arguments, num_warps=tile.warps, num_stages=tile.stages
        )
        return finish(top, None, remaining)

    return run


def _blocks(tile: Tile, pixels: int, outputs: int) -> int:
    return math.ceil(pixels / tile.pixels) * math.ceil(outputs / tile.outputs)


def _packed(job: Filters) -> tuple[Tensor, Tensor | None, Tensor]:
    """The filters as (outputs, rows, columns, channels), what fp32 has beyond them, and the bias."""
    weight, bias = job.folded()
    filters = functional.pad(weight.permute(0, 2, 3, 1), (0, -weight.shape[1] % _LEAST_UNIT)).contiguous()
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    if weight.dtype != torch.float32:
        return filters, None, bias
    high = ((filters.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)
    return high, filters - high if job.target.precision == "fp32" else None, bias


@triton.jit
def _rounded_to_tf32(values: tl.tensor) -> tl.tensor:
    # The tensor cores would cut the low bits off, and so shrink every product.
    return ((values.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


# One compiled kernel serves every size: Triton would otherwise make one for each pattern of 1s and multiples of 16.
@triton.jit(do_not_specialize=range(6, 21))
def _convolve(
    images: tl.tensor,
    filters: tl.tensor,
    remainders: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    top: tl.tensor,
    pixels: int,
    height: int,
    width: int,
    top_height: int,
    top_width: int,
    in_units: int,
    out_units: int,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    slope: float,
    low: float,
    high: float,
    IN_UNIT: tl.constexpr,
    OUT_UNIT: tl.constexpr,
    POINTWISE: tl.constexpr,
    PIXELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    channels, outputs = in_units * IN_UNIT, out_units * OUT_UNIT  # tells the compiler what they are multiples of
    depth = kernel_h * kernel_w * channels
    pixel = tl.program_id(0) // tl.cdiv(outputs, OUTPUTS) * PIXELS + tl.arange(0, PIXELS)[:, None]
    output = tl.program_id(0) % tl.cdiv(outputs, OUTPUTS) * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    row = pixel // top_width % top_height * stride_h - pad_h
    column = pixel % top_width * stride_w - pad_w
    corner = ((pixel // (top_width * top_height) * height + row) * width + column) * channels

    total = tl.zeros((PIXELS, OUTPUTS), tl.float32)
    for step in range(tl.cdiv(depth, DEPTH)):
        term = step * DEPTH + tl.arange(0, DEPTH)
        offset, inside = term[None, :], (pixel < pixels) & (term < depth)[None, :]
        if not POINTWISE:
            down, right = offset // channels // kernel_w * dilation_h, offset // channels % kernel_w * dilation_w
            inside &= (row + down >= 0) & (row + down < height) & (column + right >= 0) & (column + right < width)
            offset = (down * width + right) * channels + offset % channels
        values = tl.load(images + corner + offset, inside, 0.0)
        places, present = output * depth + term[:, None], (output < outputs) & (term < depth)[:, None]
        weights = tl.load(filters + places, present, 0.0)
        if remainders is not None:
            rounded = _rounded_to_tf32(values)
            small = tl.dot(rounded, tl.load(remainders + places, present, 0.0), tl.dot(values - rounded, weights))
            total += tl.dot(rounded, weights, small)  # added here, since the tensor cores round their sums down
        elif values.dtype == tl.float32:
            total = tl.dot(_rounded_to_tf32(values), weights, total)
        else:
            total = tl.dot(values, weights, total)

    targets, stored = pixel * outputs + output, (pixel < pixels) & (output < outputs)
    total += tl.load(bias + output, output < outputs).to(tl.float32)
    if residual is not None:
        total += tl.load(residual + targets, stored).to(tl.float32)
    tl.store(top + targets, activate(total, slope, low, high), stored)
