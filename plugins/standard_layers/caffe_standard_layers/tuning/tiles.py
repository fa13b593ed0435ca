"""The transforms of Winograd's convolution, between the pixels of an image and its overlapping tiles.

With channels last a pixel is a row of a matrix, so a transform along one axis, with its padding, gathering and
scattering, is one call of `RowSums`.
"""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from caffe_core import Shape
from caffe_standard_layers.tuning.row_sums import RowSums, Table

# For each side of tile, the points at which polynomials are evaluated, with infinity. A search found these to
# round the least: those for 6 a third as much as the usual 0, ±1 and ±2.
_POINTS: dict[int, tuple[float, ...]] = {
    4: (0, 1, -1),
    5: (3 / 8, -3 / 8, 5 / 4, -5 / 4),
    6: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2),
    7: (3 / 8, -3 / 8, 7 / 8, -7 / 8, 3 / 2, -3 / 2),
}


@dataclass(frozen=True)
class Tiling:
    """Along either axis, `side` inputs give `step` outputs. Under dilation, tiles interleave as a comb's teeth do."""

    side: int
    kernel: int
    dilation: int = 1

    @property
    def step(self) -> int:
        return self.side - self.kernel + 1

    @property
    def period(self) -> int:
        """The outputs after which the tiles' pattern repeats."""
        return self.step * self.dilation

    def count(self, outputs: int) -> int:
        return outputs // self.period * self.dilation + min(outputs % self.period, self.dilation)


@cache
def matrices(side: int, kernel: int) -> tuple[Table, Table, Table]:
    """The one-dimensional transforms of a tile, a filter and their product, by Toom and Cook's construction."""

    def evaluation(coefficients: int) -> Table:
        return np.vstack([np.vander(_POINTS[side], coefficients, increasing=True), np.eye(coefficients)[-1]])

    of_tile = np.linalg.inv(evaluation(side)).T
    return np.where(abs(of_tile) > 1e-9, of_tile, 0), evaluation(kernel), evaluation(side - kernel + 1).T


@lru_cache(64)
def into_tiles(tiling: Tiling, shape: Shape, pad: Shape, output: Shape) -> tuple[RowSums, RowSums]:
    """From the pixels of (images, rows, columns) to (images, rows of tiles, columns of tiles, side, side)."""
    (rows, row_factors), (columns, column_factors) = (
        _inputs_of_tiles(tiling, *axis) for axis in zip(shape[1:], pad, output, strict=True)
    )
    pixels, halfway = _numbered(*shape), _numbered(shape[0], len(rows), shape[2], tiling.side)
    return (
        RowSums.of(pixels[:, rows].swapaxes(2, 3)[..., None, :], row_factors[:, None]),
        RowSums.of(halfway[:, :, columns].swapaxes(3, 4)[..., None, :], column_factors[:, None]),
    )


@lru_cache(64)
def out_of_tiles(tiling: Tiling, images: int, output: Shape) -> tuple[RowSums, RowSums]:
    """From tiles, laid out as `into_tiles` leaves them, to the pixels of the output."""
    (rows, row_factors), (columns, column_factors) = (_tiles_of_outputs(tiling, n) for n in output)
    tiles = _numbered(images, *map(tiling.count, output), tiling.side, tiling.side)
    halfway = _numbered(*tiles.shape[:2], output[1], tiling.side)
    return RowSums.of(tiles[:, :, columns], column_factors[:, None]), RowSums.of(halfway[:, rows], row_factors[:, None])


def _inputs_of_tiles(tiling: Tiling, inputs: int, pad: int, outputs: int) -> tuple[Table, Table]:
    """Along an axis, the inputs that each tile covers, and its transform, which leaves out those in the padding."""
    tiles = np.arange(tiling.count(outputs))[:, None]
    firsts = tiles // tiling.dilation * tiling.period + tiles % tiling.dilation - pad
    covered = firsts + tiling.dilation * np.arange(tiling.side)
    inside = covered.clip(0, inputs - 1)
    return inside, matrices(tiling.side, tiling.kernel)[0] * (inside == covered)[:, None]


def _tiles_of_outputs(tiling: Tiling, outputs: int) -> tuple[Table, Table]:
    """Along an axis, the tile that gives each output, and its row of the transform."""
    positions = np.arange(outputs)
    tiles = positions // tiling.period * tiling.dilation + positions % tiling.dilation
    return tiles, matrices(tiling.side, tiling.kernel)[2][positions % tiling.period // tiling.dilation]


def _numbered(*shape: int) -> Table:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
