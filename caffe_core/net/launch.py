"""How a program and its inputs get onto the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from caffe_core.indices import checking_ranges_afterwards
from caffe_core.net import cuda
from caffe_core.net.plan import Target
from caffe_core.net.program import Program, Watcher

Launch = Callable[[Sequence[Any], Watcher | None], Sequence[Any]]


def launcher(program: Program, target: Target, capture: bool) -> Launch:
    """What to call in place of the program. `capture` allows CUDA graphs."""
    if target.device.type != "cuda":
        return program
    nodes = [node for step in program.steps for node in step.nodes]
    is_pure = bool(nodes) and all(node.repeatable and not node.layer.data_dependent for node in nodes)
    graphed = cuda.Graphed(program, target.device) if capture and is_pure else None

    def launch(inputs: Sequence[Any], watcher: Watcher | None) -> Sequence[Any]:
        if graphed and not watcher:
            return graphed(inputs)
        with torch.cuda.device(target.device.index), checking_ranges_afterwards():
            return program(inputs, watcher)

    return launch


def copy_to(tensor: Tensor, device: torch.device) -> Tensor:
    """An fp32 copy on the device, which later changes to the original do not reach."""
    if tensor.dtype is torch.float32 and tensor.device == device:
        return tensor.clone()
    if tensor.is_cpu and device.type == "cuda":
        return cuda.upload(tensor, device)
    return tensor.to(device, torch.float32, copy=True)
