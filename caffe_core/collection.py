"""Blobs in order and by name, with arithmetic over all of them at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Self

import torch
from torch import Tensor

from caffe_core.blob import Array, Blob
from caffe_core.errors import ShapeError, quote
from caffe_core.formats.caffemodel import read_weights, write_weights
from caffe_core.formats.files import StrPath
from caffe_core.formats.stored import StoredLayer
from caffe_core.names import Named
from caffe_core.shapes import Shape


class BlobCollection(MutableMapping[str, Blob]):
    """A mapping from names to blobs, which also takes a position as a key.

    It holds the blobs themselves, so `BlobCollection(other)` shares them and `other.clone()` does not. Operations
    work on the data; `collection.diffs` is the same collection with data and diff changing places. Two collections
    are paired by position, and must have the same shapes.
    """

    def __init__(self, blobs: Mapping[str, Blob | Array] | None = None) -> None:
        self._blobs: dict[str, Blob] = {}
        for name, blob in (blobs or {}).items():
            self[name] = blob

    def __getitem__(self, key: str | int) -> Blob:
        return Named("blob", self._blobs)[key] if isinstance(key, str) else list(self._blobs.values())[key]

    def __setitem__(self, name: str, blob: Blob | Array) -> None:
        self._blobs[name] = blob if isinstance(blob, Blob) else Blob(blob)

    def __delitem__(self, key: str | int) -> None:
        del self._blobs[key if isinstance(key, str) else list(self._blobs)[key]]

    def __contains__(self, name: object) -> bool:
        return name in self._blobs

    def __iter__(self) -> Iterator[str]:
        return iter(self._blobs)

    def __len__(self) -> int:
        return len(self._blobs)

    def __repr__(self) -> str:
        return f"BlobCollection({self._blobs})"

    @property
    def diffs(self) -> BlobCollection:
        return BlobCollection({name: _Swapped(blob) for name, blob in self.items()})

    @diffs.setter
    def diffs(self, other: BlobCollection) -> None:
        self.diffs.copy_from(other)

    def related(self, name: str) -> BlobCollection:
        """The blobs whose names contain `name`."""
        return BlobCollection({key: blob for key, blob in self.items() if name in key})

    def clone(self) -> BlobCollection:
        cloned = self._mapped(lambda data: data)
        cloned.diffs = self.diffs
        return cloned

    def reshaped(self, shape: Shape | BlobCollection) -> BlobCollection:
        """Copies in one shape, or in the shapes of another collection. A blob that changes size holds zeros."""
        shapes = [blob.shape for blob in shape.values()] if isinstance(shape, BlobCollection) else [shape] * len(self)
        if len(shapes) != len(self):
            raise ShapeError(f"a collection of {len(self)} blobs cannot take the shapes of {len(shapes)}")
        reshaped = BlobCollection()
        for (name, blob), new in zip(self.items(), shapes, strict=True):
            reshaped[name] = (
                blob.data.reshape(new) if blob.data.numel() == torch.Size(new).numel() else blob.data.new_zeros(new)
            )
        return reshaped

    def fill(self, value: float) -> None:
        for blob in self.values():
            blob.data.fill_(value)

    def copy_from(self, other: BlobCollection) -> None:
        self._combine(Tensor.copy_, other)

    def ranges(self) -> dict[str, tuple[float, float]]:
        """The minimum and maximum of each blob that is not empty."""
        return {
            name: (float(each.data.min()), float(each.data.max())) for name, each in self.items() if each.data.numel()
        }

    def __iadd__(self, other: BlobCollection) -> Self:
        return self._combine(Tensor.add_, other)

    def __isub__(self, other: BlobCollection) -> Self:
        return self._combine(Tensor.sub_, other)

    def __add__(self, other: BlobCollection) -> BlobCollection:
        return (self * 1)._combine(Tensor.add_, other)

    def __sub__(self, other: BlobCollection) -> BlobCollection:
        return (self * 1)._combine(Tensor.sub_, other)

    def __mul__(self, factor: float) -> BlobCollection:
        return self._mapped(lambda data: data * factor)

    def __truediv__(self, divisor: float) -> BlobCollection:
        return self._mapped(lambda data: data / divisor)

    def save(self, path: StrPath, *, diffs: bool = False) -> None:
        """As a caffemodel with one layer for each blob."""
        write_weights(path, (StoredLayer(name, (blob.stored(diff=diffs),)) for name, blob in self.items()))

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """From any weights file. Where a layer has several blobs, they are named `layer[0]`, `layer[1]` and so on."""
        loaded = cls()
        for layer in read_weights(path, diffs=True):
            for index, stored in enumerate(layer.blobs):
                if stored is not None:
                    loaded[f"{layer.name}[{index}]" if layer.blobs[1:] else layer.name] = Blob.of(stored)
        return loaded

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> BlobCollection:
        return BlobCollection({name: function(blob.data) for name, blob in self.items()})

    def _combine(self, in_place: Callable[[Tensor, Tensor], object], other: BlobCollection) -> Self:
        if len(other) != len(self):
            raise ShapeError(f"a collection of {len(self)} blobs cannot be paired with one of {len(other)}")
        pairs = list(zip(self.items(), other.values(), strict=True))
        for (name, ours), theirs in pairs:
            if ours.shape != theirs.shape:
                raise ShapeError(f"blob {quote(name)} has shape {ours.shape}, but its partner has {theirs.shape}")
        for (_, ours), theirs in pairs:
            in_place(ours.data, theirs.data.to(ours.data.device))
        return self


class _Swapped(Blob):
    def __init__(self, blob: Blob) -> None:
        self._blob = blob

    def _data(self) -> Tensor:
        return self._blob.diff

    def _diff(self) -> Tensor:
        return self._blob.data
