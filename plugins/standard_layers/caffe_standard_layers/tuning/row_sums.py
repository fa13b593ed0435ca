"""Weighted sums of chosen rows of a matrix.

torch offers these as `embedding_bag`, for which FBGEMM generates vectorised code at run time. That makes it a
fast sparse-by-dense product that needs no compiler.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from caffe_core import Shape, Target
from caffe_standard_layers.tuning.epilogue import finish
from caffe_standard_layers.tuning.jobs import Product
from caffe_standard_layers.tuning.kernels import Kernel

Table = NDArray[Any]


def serves(target: Target) -> bool:
    return target.device.type == "cpu" and target.dtype == torch.float32 and _has_fbgemm()


@cache
def _has_fbgemm() -> bool:
    return "fbgemm" in torch.backends.quantized.supported_engines


@dataclass(frozen=True)
class RowSums:
    """Sum i takes `rows[starts[i] : starts[i + 1]]`, each multiplied by its factor."""

    rows: Tensor
    factors: Tensor
    starts: Tensor

    @classmethod
    def of(cls, rows: Table, factors: Table) -> "RowSums":
        """A sum along the last axis for each place on the others, which broadcast. Terms of zero are left out."""
        rows, factors = np.broadcast_arrays(rows, factors.astype(np.float32))
        counted = factors != 0
        starts = np.concatenate([[0], counted.sum(-1).cumsum()], dtype=np.int32)
        return cls(*map(torch.from_numpy, (rows[counted], factors[counted], starts)))

    def __call__(self, matrix: Tensor) -> Tensor:
        return torch.embedding_bag(matrix, self.rows, self.starts, False, 0, False, self.factors, True)[0]


def linear(job: Product, shape: Shape) -> Kernel:
    """For one item. The time goes in reading the weights, and after a ReLU half or more need not be read."""
    (by_input, bias), activation = job.once(_by_input), job.activation

    def run(item: Tensor) -> Tensor:
        values = item.flatten()
        (nonzero,) = values.nonzero(as_tuple=True)
        threads = torch.get_num_threads()
        starts = nonzero.new_tensor([len(nonzero) * share // threads for share in range(threads + 1)])
        top = RowSums(nonzero, values[nonzero], starts)(by_input).sum(0, keepdim=True)
        return finish(top, bias, activation)

    return run


def _by_input(job: Product) -> tuple[Tensor, Tensor | None]:
    weight, bias = job.folded()
    return weight.T.contiguous(), bias
