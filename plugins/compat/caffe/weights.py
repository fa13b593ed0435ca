"""A net's weights as pycaffe's blobs, and its weight files."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from torch import Tensor

import caffe_core
from caffe.blob import Blob, Floats, Mirror
from caffe_core import CaffeError, FileError, Place, Shape, ShapeError, StrPath

Part = Literal["data", "diff"]

# By the core's blob, which several nets may share.
_on_host: WeakKeyDictionary[caffe_core.Blob, dict[Part, Mirror]] = WeakKeyDictionary()


class MissingFileError(FileError, RuntimeError):
    """pycaffe raises `RuntimeError` for this, and programs catch it."""


def require_file(path: StrPath) -> None:
    if not os.path.exists(path):
        try:
            caffe_core.read_bytes(path, 0)
        except FileError as error:
            raise MissingFileError(error.fact, error.place) from None


@dataclass(frozen=True)
class _Weight:
    """Looked up at each use, since sharing gives the net other blobs."""

    net: caffe_core.Net
    layer: str
    index: int
    part: Part

    def view(self, shape: Shape) -> Floats:
        blob = self.net.params[self.layer][self.index]
        tensor: Tensor = getattr(blob, self.part)
        if tensor.numel() != math.prod(shape):
            place = self.net.layers[self.layer].place
            raise ShapeError(f"a weight of shape {blob.shape} cannot be reshaped to {shape}; edit the prototxt", place)
        if tensor.is_cpu:
            return tensor.numpy().reshape(shape)
        mirrors = _on_host.setdefault(blob, {})
        if self.part not in mirrors:
            mirrors[self.part] = Mirror()
            mirrors[self.part].follow(tensor.detach)
        return mirrors[self.part].view(shape)


def bind(blob: Blob, net: caffe_core.Net, layer: str, index: int) -> Blob:
    """Makes the blob a view of one of the net's weights."""
    blob.stores = _Weight(net, layer, index, "data"), _Weight(net, layer, index, "diff")
    blob.reshape(*net.params[layer][index].shape)
    return blob


@contextmanager
def in_use() -> Iterator[None]:
    """Around whatever reads or writes weights. Those on a GPU are viewed through copies, which must keep up."""
    upload()
    try:
        yield
    finally:
        download()


def upload() -> None:
    for tensor, mirror in _mirrored():
        if mirror.touched:
            tensor.copy_(mirror.tensor(tuple(tensor.shape)))


def download() -> None:
    for tensor, mirror in _mirrored():
        mirror.follow(tensor.detach)


def _mirrored() -> Iterable[tuple[Tensor, Mirror]]:
    return [(getattr(blob, part), mirror) for blob, mirrors in _on_host.items() for part, mirror in mirrors.items()]


def load(net: caffe_core.Net, path: StrPath) -> caffe_core.WeightReport | None:
    """Copies in the layers that match by name. Caffe says nothing if none does; here that is a warning."""
    require_file(path)
    stored = caffe_core.read_weights(path) if os.path.getsize(path) else []
    if not any(layer.name in net.params for layer in stored):
        if net.params:
            warnings.warn(f"{os.fspath(path)} has weights for none of the net's layers", stacklevel=3)
        return None
    try:
        return net.load_weights(stored)
    except CaffeError as error:
        raise error.at(Place(os.fspath(path))) from None
