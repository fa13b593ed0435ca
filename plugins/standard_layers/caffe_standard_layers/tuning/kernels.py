"""A step that prepares a kernel for each size of input, when it first meets that size."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from torch import Tensor

from caffe_core import Shape
from caffe_standard_layers.tuning.jobs import Product

J = TypeVar("J", bound=Product)
Kernel = Callable[..., Tensor]

REMEMBERED_SIZES = 256


class BySize:
    def __init__(self, prepare: Callable[[Shape], Kernel]) -> None:
        self._prepare = prepare
        self._kernels: dict[Shape, Kernel] = {}

    def __call__(self, bottom: Tensor, *others: Tensor) -> Tensor:
        return (self._kernels.get(bottom.shape) or self._add(tuple(bottom.shape)))(bottom, *others)

    def _add(self, shape: Shape) -> Kernel:
        if len(self._kernels) >= REMEMBERED_SIZES:
            self._kernels = {}
        self._kernels[shape] = kernel = self._prepare(shape)
        return kernel


class Fused(BySize):
    """A product with its epilogue, which a later pass may still give other kernels."""

    def __init__(self, job: J, prepare: Callable[[J, Shape], Kernel]) -> None:
        super().__init__(partial(prepare, job))
        self.job: Product = job
