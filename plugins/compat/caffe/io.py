"""Images, their preprocessing, and arrays as protobuf messages."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn import functional

from caffe.blob import Floats
from caffe.proto import caffe_pb2 as caffe_pb2
from caffe_cli.images import read_image
from caffe_core import FileError, InputError, ParameterError, StrPath, quote, quote_all

_LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)  # ITU-R BT.709, as in scikit-image
_INTERPOLATIONS = {0: "nearest-exact", 1: "bilinear"}


class BadValueError(InputError, ValueError):
    """pycaffe raises `ValueError` for this, and programs catch it."""


class UnreadableImageError(FileError, OSError):
    """pycaffe raises `IOError` for this, and programs catch it."""


def blobproto_to_array(blob: Any, return_diff: bool = False) -> NDArray[np.float64]:
    values = np.array((blob.diff or blob.double_diff) if return_diff else (blob.data or blob.double_data), np.float64)
    old = {size: getattr(blob, size) for size in ("num", "channels", "height", "width")}
    return values.reshape(tuple(old.values() if any(map(blob.HasField, old)) else blob.shape.dim))


def array_to_blobproto(arr: NDArray[Any], diff: NDArray[Any] | None = None) -> Any:
    gradient = None if diff is None else diff.ravel().tolist()
    return caffe_pb2.BlobProto(shape={"dim": arr.shape}, data=arr.ravel().tolist(), diff=gradient)


def arraylist_to_blobprotovector_str(arraylist: Iterable[NDArray[Any]]) -> bytes:
    return bytes(caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString())


def blobprotovector_str_to_arraylist(serialized: bytes) -> list[NDArray[np.float64]]:
    return [blobproto_to_array(blob) for blob in caffe_pb2.BlobProtoVector.FromString(serialized).blobs]


def array_to_datum(arr: NDArray[Any], label: int | None = None) -> Any:
    """Bytes go to `data`, and anything else to `float_data`."""
    if arr.ndim != 3:
        raise BadValueError(f"a Datum holds (channels, height, width), not an array of shape {arr.shape}")
    datum = caffe_pb2.Datum(label=None if label is None else int(label))
    datum.channels, datum.height, datum.width = arr.shape
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(arr.astype(float).ravel().tolist())
    return datum


def datum_to_array(datum: Any) -> NDArray[Any]:
    values = np.frombuffer(datum.data, np.uint8).copy() if datum.data else np.array(datum.float_data, np.float64)
    return values.reshape(datum.channels, datum.height, datum.width)


def load_image(filename: StrPath, color: bool = True) -> Floats:
    """Values from 0 to 1, as (height, width, 3) in RGB or as (height, width, 1)."""
    try:
        image = read_image(Path(filename), grey=False).astype(np.float32) / 255
    except FileError as error:
        raise UnreadableImageError(error.fact, error.place) from error.__cause__
    return np.asarray(image if color else image @ _LUMINANCE[:, None], np.float32)


def resize_image(im: ArrayLike, new_dims: Sequence[int], interp_order: int = 1) -> Floats:
    """(height, width, channels) at another size. The order is 0 for nearest, 1 for linear and above that cubic."""
    image = torch.from_numpy(np.require(np.atleast_3d(im), np.float32, ["C", "W"]))
    size, mode = [int(side) for side in new_dims[:2]], _INTERPOLATIONS.get(interp_order, "bicubic")
    resized = functional.interpolate(image[None].permute(0, 3, 1, 2), size, mode=mode)[0].permute(1, 2, 0)
    darkest, brightest = map(float, image.aminmax())
    return resized.contiguous().clamp_(darkest, brightest).numpy()


def oversample(images: Iterable[Floats], crop_dims: Sequence[int]) -> Floats:
    """Ten crops of each image: its four corners and its centre, and then their mirrors."""
    return np.array([crop for image in images for crop in ten_crops(image, crop_dims)], np.float32)


def ten_crops(image: Floats, crop_dims: Sequence[int]) -> list[Floats]:
    """Those of `oversample`, as views."""
    height, width = map(int, crop_dims)
    rows, columns = image.shape[0] - height, image.shape[1] - width
    if min(rows, columns) < 0:
        raise BadValueError(f"an image of shape {image.shape} is too small for crops of {height}x{width}")
    corners = [*itertools.product((0, rows), (0, columns)), (rows // 2, columns // 2)]
    five = [image[row : row + height, column : column + width] for row, column in corners]
    return [*five, *(crop[:, ::-1] for crop in five)]


class Transformer:
    """Turns images into a net's inputs: resize, transpose, channel swap, raw scale, mean, input scale."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, NDArray[Any]] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: ArrayLike) -> Floats:
        size = self._shape(in_)[2:]
        image = np.asarray(data, np.float32) if np.shape(data)[:2] == size else resize_image(data, size)
        image = image.transpose(self.transpose.get(in_, range(image.ndim)))
        # Either way a copy, in which each channel is one block.
        image = image[list(self.channel_swap[in_])] if in_ in self.channel_swap else image.copy()
        image *= self.raw_scale.get(in_, 1)
        image -= self.mean.get(in_, 0)
        image *= self.input_scale.get(in_, 1)
        return image

    def deprocess(self, in_: str, data: ArrayLike) -> Floats:
        """Undoes `preprocess`, but for the resizing."""
        image = np.array(data, np.float32).reshape(self._shape(in_)[1:2] + np.shape(data)[-2:])
        image /= self.input_scale.get(in_, 1)
        image += self.mean.get(in_, 0)
        image /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            image = image[np.argsort(self.channel_swap[in_])]
        return image.transpose(np.argsort(self.transpose[in_])) if in_ in self.transpose else image.squeeze()

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        self.transpose[in_] = _one_for_each(order, len(self._shape(in_)) - 1, "the transpose", "axis of an item")

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        self.channel_swap[in_] = _one_for_each(order, self._shape(in_)[1], "the channel swap", "channel")

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """A value for each channel, or a whole image, which is resized if need be."""
        values, item = np.asarray(mean), self._shape(in_)[1:]
        values = values[:, None, None] if values.ndim == 1 else values[None] if values.ndim == 2 else values
        if values.ndim != 3 or len(values) != item[0]:
            raise BadValueError(f"a mean of shape {np.shape(mean)} does not fit items of shape {item}")
        if values.shape[1:] not in ((1, 1), item[1:]):
            values = resize_image(values.transpose(1, 2, 0), item[1:]).transpose(2, 0, 1)
        self.mean[in_] = values

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise ParameterError(f"{quote(name)} is not among the inputs, which are {quote_all(self.inputs)}")
        return tuple(self.inputs[name])


def _one_for_each(order: Sequence[int], count: int, what: str, each: str) -> Sequence[int]:
    if len(order) != count:
        raise BadValueError(f"{what} needs {count} numbers, one for each {each}, not {len(order)}")
    return order
