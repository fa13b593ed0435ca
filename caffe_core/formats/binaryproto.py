"""A single `BlobProto`: a mean image in a file of its own, or one of a layer's weights."""

import os
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from caffe_core.errors import CaffeError, FileError, Place
from caffe_core.formats import wire
from caffe_core.formats.files import StrPath, read_bytes, replacing
from caffe_core.formats.stored import Floats, StoredBlob

LARGEST_MESSAGE = 2 << 30
OLD_SIZES = ("num", "channels", "height", "width")

_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


def read_binaryproto(path: StrPath) -> Floats:
    """The array in a `.binaryproto` file, such as a mean image."""
    place = Place(os.fspath(path))
    try:
        return decode_blob(wire.BlobProto.FromString(read_bytes(path, LARGEST_MESSAGE))).array()
    except FileError:
        raise
    except (DecodeError, CaffeError, ValueError) as error:
        raise FileError("this is not a binaryproto file, or it is empty or damaged", place) from error


def write_binaryproto(path: StrPath, array: Floats) -> None:
    proto = wire.PackedBlobProto()
    encode_blob(StoredBlob.of(array), proto)
    with replacing(path) as temporary:
        temporary.write_bytes(proto.SerializeToString())


def decode_blob(proto: Any, diff: bool = False) -> StoredBlob:
    if any(proto.HasField(size) for size in OLD_SIZES):
        shape = tuple(getattr(proto, size) for size in OLD_SIZES)
    else:
        shape = tuple(proto.shape.dim)
    if proto.HasField("raw_data") and proto.raw_data_type in _RAW_TYPES:
        raw, kind = proto.raw_data, np.dtype(_RAW_TYPES[proto.raw_data_type])
        values = np.frombuffer(raw, kind, count=len(raw) // kind.itemsize).astype(np.float32)
    else:
        with np.errstate(over="ignore"):  # a double beyond fp32 becomes infinite, and is refused as such
            values = np.array(proto.double_data or proto.data, np.float32)
    return StoredBlob(shape, values, np.array(proto.diff, np.float32) if diff and proto.diff else None)


def encode_blob(blob: StoredBlob, proto: Any) -> None:
    """Fills in a `PackedBlobProto`."""
    proto.shape.SetInParent()
    proto.shape.dim.extend(blob.shape)
    proto.data = blob.values.astype("<f4", copy=False).tobytes()
    if blob.diff is not None:
        proto.diff = blob.diff.astype("<f4", copy=False).tobytes()
