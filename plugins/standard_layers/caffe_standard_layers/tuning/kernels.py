"""A step that picks its kernel by the size of its input, and packs weights for a kernel when it is first picked."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

from caffe_core import Shape

Job = TypeVar("Job")
Kernel = Callable[..., Tensor]
MakeKernel = Callable[[Job, Shape], Kernel]
"""Prepares a kernel for a job, given the first size that it will see. It must serve other sizes too."""

REMEMBERED_SIZES = 64


class BySize(Generic[Job]):
    def __init__(self, job: Job, choose: Callable[[Job, Shape], MakeKernel[Job]]) -> None:
        self._job, self._choose = job, choose
        self._made: dict[MakeKernel[Job], Kernel] = {}
        self._chosen: dict[Shape, Kernel] = {}

    def __call__(self, bottom: Tensor, *others: Tensor) -> Tensor:
        return (self._chosen.get(bottom.shape) or self._kernel_for(tuple(bottom.shape)))(bottom, *others)

    def _kernel_for(self, shape: Shape) -> Kernel:
        make = self._choose(self._job, shape)
        if make not in self._made:
            with torch.inference_mode(False):
                self._made[make] = make(self._job, shape)
        if len(self._chosen) >= REMEMBERED_SIZES:
            self._chosen = {}
        self._chosen[shape] = kernel = self._made[make]
        return kernel
