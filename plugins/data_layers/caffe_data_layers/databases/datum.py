"""`Datum`, the record of Caffe's databases: an array or an encoded image, and a label."""

from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from caffe_core import FileError, message_classes
from caffe_data_layers.common import images

_FIELDS = {
    "channels": (1, "int32"),
    "height": (2, "int32"),
    "width": (3, "int32"),
    "data": (4, "bytes"),
    "label": (5, "int32"),
    "float_data": (6, "float[]"),
    "encoded": (7, "bool"),
}
Datum = message_classes({"Datum": _FIELDS})["Datum"]


def parse(record: bytes) -> Any:
    try:
        return Datum.FromString(record)
    except DecodeError as error:
        raise FileError("a record of the database is damaged, or is not a Datum") from error


def to_array(datum: Any, colour: bool | None = None) -> NDArray[Any]:
    """(channels, height, width), of bytes or floats. `colour` says how to decode an image."""
    data, shape = datum.data, (datum.channels, datum.height, datum.width)
    if datum.encoded:
        return images.decode(data, colour)
    values = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    if values.size != shape[0] * shape[1] * shape[2] or min(shape) < 1:
        raise FileError(f"a record of the database has shape {shape} but holds {values.size:,} values")
    return values.reshape(shape)


def from_array(array: NDArray[Any], label: int | None = None) -> bytes:
    """The record of an array with three axes. Anything but bytes is stored as floats."""
    channels, height, width = array.shape
    values = {"data": array.tobytes()} if array.dtype == np.uint8 else {"float_data": array.ravel().tolist()}
    return bytes(Datum(channels=channels, height=height, width=width, label=label, **values).SerializeToString())


def from_file_contents(contents: bytes, label: int) -> bytes:
    """The record of an encoded image."""
    return bytes(Datum(data=contents, label=label, encoded=True).SerializeToString())
