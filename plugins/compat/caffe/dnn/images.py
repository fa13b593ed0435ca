"""Images as a batch, with OpenCV's arithmetic."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffe_core import InputError

Image = NDArray[Any]
Size = Sequence[int]
"""(width, height)."""

_BYTES, _FLOATS = 0, 5  # OpenCV's CV_8U and CV_32F
_ONE = 2048  # OpenCV resizes bytes with weights of 11 bits


def blobFromImage(image: Image, *arguments: Any, **named: Any) -> Image:
    """`blobFromImages` for one."""
    return blobFromImages([image], *arguments, **named)


def blobFromImages(
    images: Iterable[Image],
    scalefactor: float = 1.0,
    size: Size | None = None,
    mean: float | Sequence[float] | None = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = _FLOATS,
) -> Image:
    """`(image - mean) * scalefactor`, as (batch, channels, height, width). Red and blue are swapped first.

    `size` is (width, height); with `crop` the image keeps its proportions and loses its margins. As in OpenCV,
    one number as `mean` touches the first channel only.
    """
    pictures = [_checked(image) for image in images]
    if not pictures or len({picture.shape[2] for picture in pictures}) > 1:
        raise InputError("a blob needs at least one image, and all with the same number of channels")
    width, height = map(int, size if size is not None and any(size) else pictures[0].shape[1::-1])
    channels = list(range(pictures[0].shape[2]))
    if swapRB and len(channels) > 2:
        channels[0], channels[2] = 2, 0
    blob = np.empty((len(pictures), len(channels), height, width), np.uint8 if ddepth == _BYTES else np.float32)
    for item, picture in zip(blob, pictures, strict=True):
        fitted = _fit(picture, width, height, crop)
        for plane, channel in zip(item, channels, strict=True):
            plane[...] = fitted[..., channel]
    means = np.zeros(len(channels), np.float32)
    given = np.ravel(0 if mean is None else mean)[: len(channels)]
    means[: len(given)] = given
    is_shifted, is_scaled = np.count_nonzero(means), scalefactor != 1
    if ddepth == _BYTES and (is_shifted or is_scaled):
        raise InputError("a blob of bytes takes no mean and no scalefactor")
    if is_shifted:
        blob -= means[:, None, None]
    if is_scaled:
        blob *= np.float32(scalefactor)
    return blob


def _checked(image: Image | None) -> Image:
    if image is None or not np.size(image):
        raise InputError("the image is empty; cv2.imread gives None for a file that it cannot read")
    if image.ndim not in (2, 3):
        raise InputError(f"an image has shape (height, width) or (height, width, channels), not {image.shape}")
    return np.atleast_3d(image if image.dtype == np.uint8 else image.astype(np.float32, copy=False))


def _fit(image: Image, width: int, height: int, crop: bool) -> Image:
    rows, columns = image.shape[:2]
    if (rows, columns) == (height, width):
        return image
    if not crop:
        return _resize(image, width / columns, height / rows)
    factor = float(max(np.float32(width) / np.float32(columns), np.float32(height) / np.float32(rows)))
    resized = _resize(image, factor, factor)
    top, left = (resized.shape[0] - height) // 2, (resized.shape[1] - width) // 2
    return resized[top : top + height, left : left + width]


def _resize(image: Image, across: float, down: float) -> Image:
    """Bilinear, by these factors."""
    if cv2 := sys.modules.get("cv2"):  # the same, and faster
        return np.atleast_3d(cv2.resize(image, None, fx=across, fy=down))
    rows, columns, channels = image.shape
    (left, right, to_right), (upper, lower, to_lower) = _taps(columns, across), _taps(rows, down)
    # Only the rows that count, and each as one line: NumPy is slow along an axis as short as the channels.
    used, (upper, lower) = _distinct(upper, lower)
    lines = image[used].reshape(len(used), -1)
    left, right = ((channels * side[:, None] + np.arange(channels)).ravel() for side in (left, right))
    to_right, to_lower = to_right.repeat(channels), to_lower[:, None]
    weights = [1 - to_right, to_right, 1 - to_lower, to_lower]
    if image.dtype == np.uint8:
        weights = [np.rint(each * _ONE).astype(np.int32) for each in weights]
    lines = lines.take(left, 1) * weights[0] + lines.take(right, 1) * weights[1]
    if image.dtype == np.uint8:
        lines >>= 4
        lines = (((lines[upper] * weights[2] >> 16) + (lines[lower] * weights[3] >> 16) + 2) >> 2).astype(np.uint8)
    else:
        lines = lines[upper] * weights[2] + lines[lower] * weights[3]
    return np.reshape(lines, (len(lines), -1, channels))


def _distinct(*indices: Image) -> tuple[Image, Image]:
    """Each index once, and where among those to find the given ones."""
    used, places = np.unique(np.concatenate(indices), return_inverse=True)
    return used, places.reshape(len(indices), -1)


def _taps(length: int, factor: float) -> tuple[Image, Image, Image]:
    """For each new pixel along an axis: the two old ones around it, and how far it is towards the second."""
    centres = ((np.arange(round(length * factor)) + 0.5) / factor - 0.5).astype(np.float32)
    before = np.floor(centres)
    first = before.astype(np.intp)
    return first.clip(0, length - 1), (first + 1).clip(0, length - 1), centres - before
