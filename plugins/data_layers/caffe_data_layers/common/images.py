"""Images as Caffe gets them from OpenCV: bytes in (channels, height, width), with colours in the order BGR."""

import io
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch.nn import functional

from caffe_core import FileError, quote

Pixels = NDArray[np.uint8]

# Not all that Pillow knows: it hands one format to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP")


def decode(source: Path | bytes, colour: bool | None) -> Pixels:
    """A file or its contents. If `colour` is None, the channels and the orientation are as they are stored."""
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source), formats=_FORMATS) as image:
            if colour is None:
                return _pixels(image, Image.getmodebase(image.mode) != "L")
            if not colour:
                image.draft("L", None)  # a JPEG's own luma
            ImageOps.exif_transpose(image, in_place=True)
            return _pixels(image, colour)
    except Exception as error:  # Pillow answers damage with many kinds of exception
        what = quote(str(source)) if isinstance(source, Path) else "an encoded record"
        if isinstance(error, UnidentifiedImageError):
            raise FileError(f"{what} is not an image in any of {', '.join(_FORMATS)}") from error
        raise FileError(f"cannot read {what}: {getattr(error, 'strerror', None) or error}") from error


def _pixels(image: Image.Image, colour: bool) -> Pixels:
    if image.mode == "F" or (image.mode, image.format) == ("I", "TIFF"):
        raise ValueError("its pixels are floats, signed or of 32 bits, and so have no fixed range; store them as HDF5")
    if image.mode[0] == "I":  # of 16 bits, OpenCV keeps the high 8
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    mode = "RGB" if colour else "L"
    image = image if image.mode == mode else image.convert(mode)
    planes = bytearray().join(image.tobytes("raw", band) for band in reversed(mode))
    return np.frombuffer(planes, np.uint8).reshape(len(mode), image.height, image.width)


def format_of(suffix: str) -> str:
    kind = Image.registered_extensions().get(f".{suffix.lower().lstrip('.')}")
    if kind not in _FORMATS:
        raise FileError(f"cannot encode an image as {quote(suffix)}; try jpg or png")
    return kind


def encode_like(original: Path, pixels: Pixels, suffix: str) -> bytes:
    """The pixels as a file with this suffix. If the original is just that, it is not compressed a second time."""
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels[::-1].transpose(1, 2, 0))
    with Image.open(original, formats=_FORMATS) as stored:
        upright = stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
        if upright and (stored.format, stored.mode, stored.size) == (format_of(suffix), image.mode, image.size):
            return original.read_bytes()
    contents = io.BytesIO()
    image.save(contents, format_of(suffix), quality=95)  # OpenCV's
    return contents.getvalue()


def resize(pixels: Pixels, height: int, width: int) -> Pixels:
    """Bilinear, without antialiasing, and rounded to bytes. Pillow's filter would blur what OpenCV's does not."""
    if pixels.shape[1:] == (height, width):
        return pixels
    resized: Pixels = functional.interpolate(torch.from_numpy(pixels)[None], (height, width), mode="bilinear").numpy()
    return resized.reshape(-1, height, width)
