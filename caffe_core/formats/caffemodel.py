"""Weight files: `.caffemodel` of any age or fork, and HDF5."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError

from caffe_core.errors import FileError, Place
from caffe_core.formats import hdf5, wire
from caffe_core.formats.binaryproto import LARGEST_MESSAGE, decode_blob, encode_blob
from caffe_core.formats.bulk import Stretch, split_off
from caffe_core.formats.files import StrPath, opened, replacing
from caffe_core.formats.stored import StoredBlob, StoredLayer

_MYCAFFE_TAG = b"mycaffe.ai"
_MYCAFFE_PADDING = 256


def read_weights(path: StrPath, *, diffs: bool = False) -> list[StoredLayer]:
    """The layers that have blobs, in the file's order. The format is told by content, not by name."""
    place = Place(os.fspath(path))
    with opened(path, LARGEST_MESSAGE) as file:
        contents = Stretch(file, 0, file.seek(0, os.SEEK_END))
        head = contents.part(0, 4096).read()
        if not head:
            raise FileError("the file is empty (0 bytes); the download or the save may have failed", place)
        if head.startswith(hdf5.SIGNATURE):
            return hdf5.read_weights(path, diffs)
        try:
            return [
                StoredLayer(name.decode(errors="surrogateescape"), tuple(_read_blob(blob, diffs) for blob in blobs))
                for name, blobs in _layers(_without_mycaffe_trailer(contents))
                if blobs
            ]
        except DecodeError as error:
            if re.match(rb"[^\0-\x08]*\b(layers?|net)\s*[:{]", head):
                raise FileError("this is a prototxt, not weights; check the order of the arguments", place) from error
            raise FileError(
                f"the file is truncated or damaged, or not a caffemodel ({contents.size:,} bytes); get it again", place
            ) from error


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


def _layers(contents: Stretch) -> Iterator[tuple[bytes, list[Stretch]]]:
    """Each layer's name and blobs."""
    _, old, current = _parse(wire.NetProto, contents, "layers", "layer")
    for each in old:
        layer, blobs, oldest = _parse(wire.V1Proto, each, "blobs", "layer")
        if oldest:
            layer, blobs = _parse(wire.V0Proto, oldest[-1], "blobs")
        yield layer.name, blobs
    for each in current:
        layer, blobs = _parse(wire.LayerProto, each, "blobs")
        yield layer.name, blobs


def _parse(message_class: Any, contents: Stretch, *nested: str) -> tuple[Any, ...]:
    """The message, and then the unparsed messages in each of its `nested` fields."""
    numbers = {message_class.DESCRIPTOR.fields_by_name[name].number: name for name in nested}
    found, rest = split_off(contents, numbers)
    proto = message_class.FromString(rest)
    return proto, *([*found[number], *map(Stretch.of, getattr(proto, name))] for number, name in numbers.items())


def _read_blob(contents: Stretch, diff: bool) -> StoredBlob:
    found, rest = split_off(contents, [number := wire.BlobProto.DATA_FIELD_NUMBER])
    blob, runs = decode_blob(wire.BlobProto.FromString(rest), diff), found[number]
    if len(runs) == 1 and not blob.values.size:
        return replace(blob, values=runs[0].floats())
    return decode_blob(wire.BlobProto.FromString(contents.read()), diff) if runs else blob


def _without_mycaffe_trailer(contents: Stretch) -> Stretch:
    """MyCaffe appends padding, its tag, a version, the offset of that tag, and the tag again."""
    start = max(contents.size - 4096, 0)
    end = contents.part(start, contents.size).read()
    first_tag = end.rfind(_MYCAFFE_TAG, 0, -len(_MYCAFFE_TAG)) if end.endswith(_MYCAFFE_TAG) else -1
    return contents.part(0, start + first_tag - _MYCAFFE_PADDING) if first_tag >= _MYCAFFE_PADDING else contents
