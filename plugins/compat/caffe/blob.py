"""Blobs as NumPy views of memory that stays put, which is what pycaffe's users rely on."""

import math
import operator
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, SupportsIndex

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from caffe_core import Shape, ShapeError

Floats = NDArray[np.float32]


class Store(Protocol):
    """Where a blob's data, or its diff, is kept."""

    def view(self, shape: Shape) -> Floats: ...


class Mirror:
    """A copy on the host of values that lie elsewhere. It follows them at once only while someone holds a view."""

    def __init__(self) -> None:
        self._memory = torch.empty(0, dtype=torch.float32)
        self._shaped = self._memory
        self._lent: weakref.ref[Floats] | None = None
        self._source: Callable[[], Tensor] | None = None
        self.touched = False
        """Whether the user has had a view since the values last changed, and so may have edited them."""

    def __getstate__(self) -> dict[str, Any]:
        """The views that are out belong to the original."""
        return vars(self) | {"_lent": None, "_shaped": torch.empty(0, dtype=torch.float32)}

    def view(self, shape: Shape) -> Floats:
        self.tensor(shape)
        # Every view has this array as its base, so it lives just as long as any of them.
        if (lent := self._lent() if self._lent else None) is None:
            lent = self._memory.numpy()
            self._lent = weakref.ref(lent)
        self.touched = True
        return lent[: math.prod(shape)].reshape(shape)

    def tensor(self, shape: Shape) -> Tensor:
        self._fetch()
        return self._fitted(shape)

    def follow(self, source: Callable[[], Tensor]) -> None:
        """The values have changed, and `source` gives the new ones."""
        self._source, self.touched = source, self._lent is not None and self._lent() is not None
        if self.touched:
            self._fetch()

    def _fetch(self) -> None:
        if self._source:
            values = self._source()
            self._fitted(values.shape).copy_(values)
            self._source = None

    def _fitted(self, shape: Shape) -> Tensor:
        """As in Caffe, the contents survive while they fit; larger memory starts as zeros."""
        if shape != self._shaped.shape:
            with torch.inference_mode(False):
                if (count := math.prod(shape)) > self._memory.numel():
                    self._memory, self._lent = torch.zeros(count, dtype=torch.float32), None
                self._shaped = self._memory[:count].view(shape)
        return self._shaped


class Dimensions(tuple[int, ...]):
    """A shape that equals a list too: programs compare it with either."""

    def __eq__(self, other: object) -> bool:
        return super().__eq__(tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


def _axis(index: int) -> Any:
    return property(lambda blob: (*blob.shape, 1, 1, 1, 1)[index])


class Blob:
    """`data` and `diff` are writable views, which later passes read and overwrite."""

    num, channels, height, width = map(_axis, range(4))

    def __init__(self, *shape: SupportsIndex) -> None:
        self.stores: tuple[Store, Store] = Mirror(), Mirror()
        self.find_shape: Callable[[], Shape] = _fixed(shape)

    @property
    def data(self) -> Floats:
        return self.stores[0].view(self.find_shape())

    @property
    def diff(self) -> Floats:
        return self.stores[1].view(self.find_shape())

    @property
    def shape(self) -> Dimensions:
        return Dimensions(self.find_shape())

    @property
    def count(self) -> int:
        return math.prod(self.find_shape())

    def reshape(self, *shape: SupportsIndex) -> None:
        self.find_shape = _fixed(shape)

    def __repr__(self) -> str:
        return f"<Blob {self.find_shape()}>"


class Blobs(list[Blob]):
    def add_blob(self, *shape: SupportsIndex) -> None:
        self.append(Blob(*shape))


def _fixed(sizes: tuple[SupportsIndex, ...]) -> Callable[[], Shape]:
    shape = tuple(map(operator.index, sizes))
    if min(shape, default=0) < 0:
        raise ShapeError(f"a blob cannot have shape {shape}")
    return partial(tuple, shape)
