"""`net.blobs`: each blob as the latest pass left it."""

import torch
from torch import Tensor

from caffe_core.blob import Blob
from caffe_core.net.graph import Value
from caffe_core.net.runner import Run, Runner


def own_copy(tensor: Tensor) -> Tensor:
    """A contiguous fp32 copy. Inside a pass, tensors may share memory, and have any layout or precision."""
    return tensor.detach().to(torch.float32, memory_format=torch.contiguous_format, copy=True)


class ActivationBlob(Blob):
    """Copies its data out of the latest pass when first asked, so a pass pays only for the blobs that are read."""

    def __init__(self, runner: Runner, name: str) -> None:
        self._runner, self._name = runner, name
        self._first, self._last = runner.graph.blobs[name]

    def _data(self) -> Tensor:
        run = self._runner.latest
        if self._name not in run.data:
            run.data.setdefault(self._name, own_copy(self._value(run, self._last)))
        return run.data[self._name]

    def _diff(self) -> Tensor:
        run = self._runner.latest
        if self._name not in run.diffs:
            if self._first in run.gradients:
                diff = own_copy(run.gradients[self._first])
            else:
                loss_weight = 0.0 if run.gradients else self._runner.graph.losses.get(self._last, 0.0)
                diff = own_copy(self._value(run, self._last)).fill_(loss_weight)
            run.diffs.setdefault(self._name, diff)
        return run.diffs[self._name]

    def _value(self, run: Run, value: Value) -> Tensor:
        if run.values:
            return self._runner.value(run, value)
        return torch.zeros(self._runner.graph.shapes[value], device=self._runner.target.device)
