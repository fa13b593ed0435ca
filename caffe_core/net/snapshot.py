"""Weights as they were at one moment, and a quick way to tell whether they still are.

A tensor's version counter misses `.data.mul_()`, NumPy views and fused optimisers. A copy-on-write clone misses
nothing: it costs no memory, and any write, or any new raw pointer, moves the original to another address.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from caffe_core.net.graph import Value

T = TypeVar("T", bound=Tensor)

_address = torch._C._data_address  # type: ignore[attr-defined]  # unlike data_ptr(), not counted as a write


_aliases: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def known_alias(tensor: T) -> T:
    """Notes a tensor that shares a weight's memory but holds no raw pointer, so that it is not taken for a view."""
    _aliases[id(tensor)] = tensor
    return tensor


class Snapshot:
    def __init__(self, weights: Mapping[Value, Tensor]) -> None:
        self._live = list(weights.values())
        # No operator ever sees a witness, so it holds on to its memory, and the writer is the one to move.
        self._witnesses = [_copy_of(*pair) for pair in zip(self._live, _are_viewed(self._live), strict=True)]
        self._addresses = list(map(_address, self._witnesses))
        self.tensors = dict(zip(weights, map(torch._lazy_clone, self._witnesses), strict=True))

    def is_current(self) -> bool:
        addresses = list(map(_address, self._live))
        if addresses == self._addresses:
            return True
        moved = [index for index, address in enumerate(addresses) if address != self._addresses[index]]
        for index, viewed in zip(moved, _are_viewed([self._live[index] for index in moved]), strict=True):
            weight = self._live[index].detach()
            if not torch.equal(weight.view(torch.int32), self._witnesses[index].view(torch.int32)):
                return False
            if not viewed:  # it was only read
                self._witnesses[index] = _copy_of(weight, viewed)
                self._addresses[index] = _address(self._witnesses[index])
        return True


def _copy_of(weight: Tensor, viewed: bool) -> Tensor:
    """A lazy copy where that is safe. A real one has another address, so its values are compared at each call."""
    if not viewed:
        with suppress(RuntimeError):  # the memory is not torch's own: shared between processes, say
            return torch._lazy_clone(weight.detach())
    return weight.detach().clone()


def _are_viewed(weights: Sequence[Tensor]) -> list[bool]:
    """Whether something else, such as a NumPy array, may hold a pointer through which it writes unseen."""
    known = {id(tensor): tensor.untyped_storage()._cdata for tensor in (*_aliases.values(), *weights)}
    holders = Counter(known.values())
    # One more holder is the storage's own Python object.
    return [torch._C._storage_Use_Count(known[id(weight)]) > holders[known[id(weight)]] + 1 for weight in weights]
