"""A step that prepares a kernel for each size of input, when it first meets that size."""

from collections.abc import Callable

from torch import Tensor

from caffe_core import Shape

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


class FirstSizes:
    """The first few sizes that a step meets, which it is likely to meet again."""

    def __init__(self, count: int = 32) -> None:
        self._count = count
        self._sizes: set[Shape] = set()

    def admit(self, size: Shape) -> bool:
        if len(self._sizes) < self._count:
            self._sizes.add(size)
        return size in self._sizes
