"""Weights as they were at one moment, and a quick way to tell whether they still are.

A tensor's version counter misses `.data.mul_()`, NumPy views and fused optimisers. A copy-on-write clone misses
nothing: it costs no memory, and any write, or any new raw pointer, moves the original to another address.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from caffe_core.net.graph import Value

_address = torch._C._data_address  # type: ignore[attr-defined]  # unlike data_ptr(), not counted as a write


class Snapshot:
    def __init__(self, weights: Mapping[Value, Tensor]) -> None:
        self._live = list(weights.values())
        # No operator ever sees a witness, so it holds on to its memory, and the writer is the one to move.
        self._witnesses = [_copy_of(weight) for weight in self._live]
        self._addresses = list(map(_address, self._witnesses))
        self.tensors = dict(zip(weights, map(torch._lazy_clone, self._witnesses), strict=True))

    def is_current(self) -> bool:
        addresses = list(map(_address, self._live))
        if addresses == self._addresses:
            return True
        for index, (weight, address) in enumerate(zip(self._live, addresses, strict=True)):
            if address != self._addresses[index]:
                if not torch.equal(weight.view(torch.int32), self._witnesses[index].view(torch.int32)):
                    return False
                if not _is_viewed(weight):  # it was only read
                    self._witnesses[index] = _copy_of(weight)
                    self._addresses[index] = _address(self._witnesses[index])
        return True


def _copy_of(weight: Tensor) -> Tensor:
    """A lazy copy where that is safe. A real one has another address, so its values are compared at each call."""
    if not _is_viewed(weight):
        try:
            return torch._lazy_clone(weight)
        except RuntimeError:  # the memory is not torch's own: shared between processes, say
            pass
    return weight.clone()


def _is_viewed(weight: Tensor) -> bool:
    """Whether something else, such as a NumPy array, may hold a pointer through which it writes unseen."""
    held_by_weight_and_this_call = 2
    return torch._C._storage_Use_Count(weight.untyped_storage()._cdata) > held_by_weight_and_this_call
