"""Weights as they were at one moment, and a quick way to tell whether they still are.

A tensor's version counter misses `.data.mul_()`, NumPy views and fused optimisers. A copy-on-write clone misses
none of them on a CPU: it costs no memory, and any write, or any new raw pointer, moves the original to another address.
On a GPU, torch's multi-tensor operators write without that, so there a weight is moved as soon as it is lent out.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor

K = TypeVar("K")
T = TypeVar("T", bound=Tensor)

# Unlike data_ptr(), neither counts as a write. The method is newer, and takes half the time.
_address: Any = getattr(Tensor, "const_data_ptr", None) or torch._C._data_address  # type: ignore[attr-defined]


_aliases: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def known_alias(tensor: T) -> T:
    """Notes a tensor that shares a weight's memory but holds no raw pointer, so that it is not taken for a view."""
    if tensor.is_cpu:
        _aliases[id(tensor)] = tensor
    return tensor


def lent(weight: Tensor) -> Tensor:
    """A view of a weight on a GPU that no snapshot shares memory with, now or for as long as the view lives."""
    if torch._C._is_cow_tensor(weight):  # type: ignore[attr-defined]
        torch.cuda.synchronize(weight.device)  # the copy is made on the default stream, whichever is current
        weight.data_ptr()
        torch.cuda.synchronize(weight.device)
    return weight.detach()


class Snapshot(Generic[K]):
    def __init__(self, weights: Mapping[K, Tensor]) -> None:
        self._live = list(weights.values())
        # No operator ever sees a witness, so it holds on to its memory, and the writer is the one to move.
        self._witnesses = [_copy_of(*pair) for pair in zip(self._live, _are_viewed(self._live), strict=True)]
        self._addresses = list(map(_address, self._witnesses))
        self._first_witnesses = tuple(self._witnesses)  # a CUDA graph may hold their addresses
        self.tensors = dict(zip(weights, map(torch._lazy_clone, self._witnesses), strict=True))

    def is_current(self) -> bool:
        addresses = list(map(_address, self._live))
        if addresses == self._addresses:
            return True
        moved = [index for index, address in enumerate(addresses) if address != self._addresses[index]]
        weights = [self._live[index] for index in moved]
        if not _are_equal(weights, [self._witnesses[index] for index in moved]):
            return False
        for index, weight, viewed in zip(moved, weights, _are_viewed(weights), strict=True):
            if not viewed:  # it was only read
                self._witnesses[index] = _copy_of(weight, viewed)
                self._addresses[index] = _address(self._witnesses[index])
        return True


def _are_equal(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Bit for bit, so that NaN equals itself."""
    if first[0].is_cuda:  # joined, so that the device is waited for once
        first, second = ([torch.cat([each.detach().flatten() for each in tensors])] for tensors in (first, second))
    pairs = zip(first, second, strict=True)
    return all(torch.equal(one.detach().view(torch.int32), other.view(torch.int32)) for one, other in pairs)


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
