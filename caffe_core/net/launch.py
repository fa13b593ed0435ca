"""How a program and its inputs get onto the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from caffe_core.net import cuda
from caffe_core.net.plan import Target
from caffe_core.net.program import Program, Watcher

Launch = Callable[[Sequence[Any], Watcher | None], list[Any]]


def launcher(program: Program, target: Target, capture: bool) -> Launch:
    """What to call in place of the program. `capture` allows CUDA graphs."""
    return cuda.Launcher(program, target.device, capture) if target.device.type == "cuda" else program


def copy_to(tensor: Tensor, device: torch.device) -> Tensor:
    """An fp32 copy on the device, which later changes to the original do not reach."""
    if device.type == "cuda" and tensor.is_cpu:
        return cuda.upload(tensor, device)
    return tensor.to(device, torch.float32, copy=True)
