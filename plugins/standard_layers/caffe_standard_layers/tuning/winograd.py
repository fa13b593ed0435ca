"""Winograd's convolution, which needs a quarter of the multiplications for a 3 by 3 kernel.

Each 6 by 6 tile of the input is transformed, multiplied by transformed filters in one grouped 1 by 1 convolution,
and transformed back into a 4 by 4 tile of output (2 by 2 for a 5 by 5 kernel). With channels last a pixel is a row
of a matrix, so each transform, with its padding, gathering and scattering, is one call of `RowSums`.

After Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015).
"""

import math
from functools import cache, lru_cache, partial

import torch
from torch import Tensor

from caffe_core import Shape
from caffe_standard_layers.common.filters import Geometry
from caffe_standard_layers.tuning import onednn
from caffe_standard_layers.tuning.epilogue import finish
from caffe_standard_layers.tuning.jobs import Filters
from caffe_standard_layers.tuning.kernels import BySize, Kernel
from caffe_standard_layers.tuning.row_sums import RowSums

TILE = 6
# With infinity, the points at which polynomials are evaluated. These round a third as much as 0, ±1 and ±2.
_POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)
# Tiles transformed at a time: enough to pay for reading the filters, few enough to stay in the cache.
_TILES_AT_ONCE = 256


def pays(job: Filters, shape: Shape) -> bool:
    """Whether it should save a quarter of the time, for filters four times the size. Costs are in multiply-adds."""
    geometry = job.geometry
    if geometry.kernel not in ((3, 3), (5, 5)) or geometry.stride != (1, 1) or geometry.dilation != (1, 1):
        return False
    outputs, inputs_per_group, kernel, _ = job.weight.shape
    if max(geometry.pad) >= kernel or min(inputs_per_group, outputs // job.groups) < 16:
        return False
    size, step = geometry.convolved(shape[2:]), TILE - kernel + 1
    tiles = shape[0] * math.prod(-(-n // step) for n in size)
    products = TILE**2 * outputs * inputs_per_group * (tiles + 14)  # reading a filter costs about 14 uses of it
    transforms = tiles * 1100 * (shape[1] + outputs) + 10_000_000
    return products + transforms < 0.75 * shape[0] * math.prod(size) * job.weight.numel()


def convolution(job: Filters, shape: Shape) -> Kernel:
    outputs, _, kernel, _ = job.weight.shape
    step, (pad_top, pad_left) = TILE - kernel + 1, job.geometry.pad
    count, (height, width) = shape[0], job.geometry.convolved(shape[2:])
    tile_rows, tile_columns = -(-height // step), -(-width // step)
    band = step * _even_share(tile_rows, _TILES_AT_ONCE // tile_columns)
    together = _even_share(count, _TILES_AT_ONCE // (tile_rows * tile_columns))
    multiply, activation = job.once(_multiplication), job.activation

    def convolve(pixels: Tensor, above: int, rows: int) -> Tensor:
        """From (images, rows, columns, channels), with `above` rows of padding, to so many rows of output."""
        into_tiles, out_of_tiles = _transforms(kernel, pixels.shape[:3], (above, pad_left), (rows, width))
        tiles = into_tiles(pixels.flatten(0, 2)).view(1, -1, 1, TILE**2 * pixels.shape[3])
        products = multiply(tiles.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return out_of_tiles(products.reshape(-1, outputs)).view(-1, rows, width, outputs)

    def run(images: Tensor, residual: Tensor | None = None) -> Tensor:
        pixels = images.permute(0, 2, 3, 1).contiguous()
        if band >= height and together == count:
            top = convolve(pixels, pad_top, height)
        else:
            top = pixels.new_empty(count, height, width, outputs)
            for first in range(0, count, together):
                for row in range(0, height, band):
                    start, end = row - pad_top, row + band + kernel - 1 - pad_top
                    part = pixels[first : first + together, max(start, 0) : end]
                    target = top[first : first + together, row : row + band]
                    target.copy_(convolve(part, max(-start, 0), target.shape[1]))
        return finish(top.permute(0, 3, 1, 2), residual, activation)

    return run


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts that are no larger than `most`."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


class _TransformedFilters(Filters):
    """The 1 by 1 convolution in the middle. Its weights are four times the size, so they are kept only packed."""

    def folded(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = super().folded()
        _, of_filter, of_product = _matrices(weight.shape[2])
        transformed = torch.kron(of_filter, of_filter).float() @ weight.flatten(2).flatten(0, 1).T
        if bias is not None:
            # The tile that comes out of the last transform as all ones carries the bias through it.
            ones = torch.linalg.pinv(of_product).sum(1)
            bias = torch.outer(torch.kron(ones, ones).float(), bias).flatten()
        return transformed.view(-1, weight.shape[1], 1, 1), bias


def _multiplication(job: Filters) -> Kernel:
    pointwise = Geometry((1, 1), (1, 1), (0, 0), (1, 1))
    middle = _TransformedFilters(job.weight, job.bias, job.affine, None, job.target, pointwise, TILE**2 * job.groups)
    return BySize(partial(onednn.convolution, middle))


@cache
def _matrices(kernel: int) -> tuple[Tensor, Tensor, Tensor]:
    """The one-dimensional transforms of a tile, a filter and their product, by Toom and Cook's construction."""

    def evaluation(coefficients: int) -> Tensor:
        finite = [[point**power for power in range(coefficients)] for point in _POINTS]
        return torch.tensor([*finite, [0] * (coefficients - 1) + [1]], dtype=torch.float64)

    of_tile = torch.linalg.inv(evaluation(TILE)).T
    return of_tile.where(of_tile.abs() > 1e-9, 0), evaluation(kernel), evaluation(TILE - kernel + 1).T.contiguous()


@lru_cache(48)
def _transforms(kernel: int, shape: Shape, pad: Shape, output: Shape) -> tuple[RowSums, RowSums]:
    """From the pixels of (images, rows, columns) to tiles, and from tiles to the pixels of the output."""
    of_tile, _, of_product = (matrix.float() for matrix in _matrices(kernel))
    images, step = shape[0], TILE - kernel + 1
    rows, columns = (-(-n // step) for n in output)

    pixels = torch.arange(math.prod(shape), dtype=torch.int32).view(shape)
    margins = (
        pad[1],
        columns * step + kernel - 1 - shape[2] - pad[1],
        pad[0],
        rows * step + kernel - 1 - shape[1] - pad[0],
    )
    tiles = torch.constant_pad_nd(pixels, margins, -1).unfold(1, TILE, step).unfold(2, TILE, step)
    tiles = tiles.reshape(-1, 1, TILE**2).expand(-1, TILE**2, -1)
    factors = torch.kron(of_tile.contiguous(), of_tile.contiguous()) * (tiles >= 0)
    into_tiles = RowSums.of(tiles.flatten(0, 1), factors.flatten(0, 1))

    def by_pixel(by_tile: Tensor) -> Tensor:
        spread = by_tile.expand(images, rows, step, columns, step, TILE**2).flatten(3, 4).flatten(1, 2)
        return spread[:, : output[0], : output[1]].flatten(0, 2)

    products = torch.arange(len(tiles) * TILE**2, dtype=torch.int32).view(images, rows, 1, columns, 1, -1)
    factors = torch.kron(of_product, of_product).view(step, 1, step, -1)
    return into_tiles, RowSums.of(by_pixel(products), by_pixel(factors))
