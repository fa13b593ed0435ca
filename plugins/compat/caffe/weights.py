"""A net's weights as pycaffe's blobs."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from torch import Tensor

import caffe_core
from caffe.blob import Blob, Floats, Mirror
from caffe_core import Shape, ShapeError

Part = Literal["data", "diff"]

# By the core's blob, which several nets may share.
_on_host: WeakKeyDictionary[caffe_core.Blob, dict[Part, Mirror]] = WeakKeyDictionary()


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


def bind(blob: Blob, net: caffe_core.Net, layer: str, index: int) -> None:
    """Makes the blob a view of one of the net's weights."""
    blob.stores = _Weight(net, layer, index, "data"), _Weight(net, layer, index, "diff")
    blob.reshape(*net.params[layer][index].shape)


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
    if not _on_host:  # going through even an empty weak dictionary shows in a tiny net's time
        return ()
    return [(getattr(blob, part), mirror) for blob, mirrors in _on_host.items() for part, mirror in mirrors.items()]
