"""Winograd's convolution, which needs as little as a quarter of the multiplications for a 3 by 3 kernel.

Each tile of the input is transformed, multiplied by transformed filters in one grouped 1 by 1 convolution, and
transformed back into a smaller tile of output.

After Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015).
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from caffe_core import Shape
from caffe_standard_layers.common.filters import POINTWISE
from caffe_standard_layers.tuning import onednn, tiles
from caffe_standard_layers.tuning.epilogue import finish
from caffe_standard_layers.tuning.jobs import Filters
from caffe_standard_layers.tuning.kernels import BySize, Kernel
from caffe_standard_layers.tuning.tiles import Tiling

# The sides of tile for each size of kernel. Larger ones would round by more than 1e-5 of the largest value.
_SIDES: dict[Shape, Shape] = {(3, 3): (4, 5, 6), (5, 5): (6, 7)}
# Tiles transformed at a time: enough to pay for reading the filters, few enough to stay in the cache.
_TILES_AT_ONCE = 256
# Reading a weight from memory costs as much as so many uses of it.
_READING = 20


def _tilings(job: Filters) -> list[Tiling]:
    geometry = job.geometry
    if geometry.stride != (1, 1) or len(set(geometry.dilation)) > 1 or max(geometry.pad) >= geometry.extent[0]:
        return []
    return [Tiling(side, geometry.kernel[0], geometry.dilation[0]) for side in _SIDES.get(geometry.kernel, ())]


def best_tiling(job: Filters, shape: Shape) -> Tiling | None:
    """The quickest, if it should save enough to pay for its larger filters. Costs are in multiply-adds, as fitted."""
    size, channels = job.geometry.convolved(shape[2:]), shape[1] + len(job.weight)

    def cost(tiling: Tiling) -> float:
        count = shape[0] * math.prod(map(tiling.count, size))
        products = job.weight[:, :, 0, 0].numel() * (1.2 * count + _READING)
        transforms = count * (29 * channels + 430)
        return tiling.side**2 * (products + transforms) + 11e6 * math.ceil(count / _TILES_AT_ONCE)

    fills_vectors = min(job.weight.shape[1], len(job.weight) // job.groups) >= 16
    best = min(_tilings(job), key=cost, default=None) if fills_vectors else None
    direct = job.weight.numel() * (shape[0] * math.prod(size) + _READING)
    return best if best and cost(best) < 0.87 * direct else None


def convolution(tiling: Tiling, job: Filters, shape: Shape) -> Kernel:
    (pad_top, pad_left), reach = job.geometry.pad, job.geometry.extent[0] - 1
    count, outputs, (height, width) = shape[0], len(job.weight), job.geometry.convolved(shape[2:])
    tiles_across = tiling.count(width)
    band = tiling.period * _even_share(-(-height // tiling.period), _TILES_AT_ONCE // (tiles_across * tiling.dilation))
    together = _even_share(count, _TILES_AT_ONCE // (tiling.count(height) * tiles_across))
    multiply, activation = job.once(_multiplication, tiling.side), job.activation
    channels = tiling.side**2 * shape[1]

    def convolve(pixels: Tensor, above: int, rows: int) -> Tensor:
        """From (images, rows, columns, channels), with `above` rows of padding, to so many rows of output."""
        down, across = tiles.into_tiles(tiling, pixels.shape[:3], (above, pad_left), (rows, width))
        products = multiply(across(down(pixels.flatten(0, 2))).view(1, -1, 1, channels).permute(0, 3, 1, 2))
        across, down = tiles.out_of_tiles(tiling, len(pixels), (rows, width))
        return down(across(products.permute(0, 2, 3, 1).reshape(-1, outputs))).view(-1, rows, width, outputs)

    def run(images: Tensor, residual: Tensor | None = None) -> Tensor:
        pixels = images.permute(0, 2, 3, 1).contiguous()
        if band >= height and together == count:
            return finish(convolve(pixels, pad_top, height).permute(0, 3, 1, 2), residual, activation)
        top = pixels.new_empty(count, height, width, outputs).permute(0, 3, 1, 2)
        for first in range(0, count, together):
            for row in range(0, height, band):
                items, start = slice(first, first + together), row - pad_top
                part = convolve(
                    pixels[items, max(start, 0) : start + band + reach], max(-start, 0), min(band, height - row)
                )
                place = items, slice(None), slice(row, row + band)
                top[place] = finish(part.permute(0, 3, 1, 2), None if residual is None else residual[place], activation)
        return top

    return run


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts that are no larger than `most`."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


@dataclass(frozen=True)
class _TransformedFilters(Filters):
    """The 1 by 1 convolution in the middle. Its weights are up to four times the size, so they are kept only packed."""

    side: int

    def folded(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = super().folded()
        _, of_filter, of_product = tiles.matrices(self.side, weight.shape[2])
        transformed = weight.new_tensor(np.kron(of_filter, of_filter)) @ weight.flatten(2).flatten(0, 1).T
        if bias is not None:
            # The tile that comes out of the last transform as all ones carries the bias through it.
            ones = np.linalg.pinv(of_product).sum(1)
            bias = torch.outer(bias.new_tensor(np.kron(ones, ones)), bias).flatten()
        return transformed.view(-1, weight.shape[1], 1, 1), bias


def _multiplication(job: Filters, side: int) -> Kernel:
    middle = _TransformedFilters(
        job.weight, job.bias, job.affine, None, job.target, POINTWISE, side**2 * job.groups, side
    )
    return BySize(partial(onednn.packed_convolution, middle))
