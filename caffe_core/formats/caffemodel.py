"""Weight files: `.caffemodel` of any age or fork, and HDF5."""

import os
import re
from collections.abc import Iterable

from google.protobuf.message import DecodeError

from caffe_core.errors import FileError, Place
from caffe_core.formats import hdf5, wire
from caffe_core.formats.binaryproto import LARGEST_MESSAGE, decode_blob, encode_blob
from caffe_core.formats.files import StrPath, read_bytes, replacing
from caffe_core.formats.stored import StoredLayer

_MYCAFFE_TAG = b"mycaffe.ai"
_MYCAFFE_PADDING = 256


def read_weights(path: StrPath, *, diffs: bool = False) -> list[StoredLayer]:
    """The layers that have blobs, in the file's order. The format is told by content, not by name."""
    place, contents = Place(os.fspath(path)), read_bytes(path, LARGEST_MESSAGE)
    if not contents:
        raise FileError("the file is empty (0 bytes); the download or the save may have failed", place)
    if contents.startswith(hdf5.SIGNATURE):
        del contents
        return hdf5.read_weights(path, diffs)
    try:
        net = wire.NetProto.FromString(_without_mycaffe_trailer(contents))
    except DecodeError as error:
        if re.match(rb"[^\0-\x08]*\b(layers?|net)\s*[:{]", contents[:4096]):
            raise FileError("this is a prototxt, not weights; check the order of the arguments", place) from error
        raise FileError(
            f"the file is truncated or damaged, or not a caffemodel ({len(contents):,} bytes); get it again", place
        ) from error
    del contents  # keeps the peak at twice the file
    old = [layer.layer if layer.HasField("layer") else layer for layer in net.layers]
    return [
        StoredLayer(
            layer.name.decode(errors="surrogateescape"), tuple(decode_blob(blob, diffs) for blob in layer.blobs)
        )
        for layer in (*old, *net.layer)
        if layer.blobs
    ]


def write_weights(path: StrPath, layers: Iterable[StoredLayer], net_name: str = "") -> None:
    """Writes a caffemodel that BVLC Caffe reads, or HDF5 if the name ends in `.h5` or `.hdf5`."""
    with replacing(path) as temporary:
        if hdf5.is_named_hdf5(path):
            temporary.write_bytes(hdf5.encode_weights(layers))
            return
        with temporary.open("wb") as file:
            file.write(wire.PackedNetProto(name=net_name.encode()).SerializeToString())
            # Messages that follow one another merge, so only one layer need be in memory.
            for layer in layers:
                net = wire.PackedNetProto()
                proto = net.layer.add(name=layer.name.encode(), type=layer.type.encode())
                for blob in filter(None, layer.blobs):
                    encode_blob(blob, proto.blobs.add())
                file.write(net.SerializeToString())
            if file.tell() >= LARGEST_MESSAGE:
                raise FileError("a caffemodel holds under 2 GiB; save to a .h5 file", Place(os.fspath(path)))


def _without_mycaffe_trailer(contents: bytes) -> bytes:
    """MyCaffe appends padding, its tag, a version, the offset of that tag, and the tag again."""
    if not contents.endswith(_MYCAFFE_TAG):
        return contents
    first_tag = contents.rfind(_MYCAFFE_TAG, 0, -len(_MYCAFFE_TAG))
    return contents[: first_tag - _MYCAFFE_PADDING] if first_tag >= _MYCAFFE_PADDING else contents
