"""Image files: finding, reading and writing them."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from caffe_core import FileError, Place, replacing

_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".jp2"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".webp"),
}
# Pillow knows more, among them one that it hands to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP")


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Files as they are given, and for a folder the images at any depth below it, sorted, but for hidden ones."""
    found = []
    for path in paths:
        inside = list(_images_below(path, set())) if path.is_dir() else [path]
        if not inside:
            raise FileError("there are no images in this folder", Place(str(path)))
        found += inside
    return found


def _images_below(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Not by `rglob`, which passes over links to folders, and folders that it may not read, without a word."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if path.is_dir():
            yield from _images_below(path, {*above, real})
        elif path.suffix.lower() in _SUFFIXES:
            yield path


def read_image(path: Path, *, grey: bool) -> NDArray[np.uint8]:
    """(height, width, 3) in RGB, or (height, width, 1), upright and without alpha: the pixels that ImageData sees."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if grey:
                image.draft("L", None)  # a JPEG's own luma
            ImageOps.exif_transpose(image, in_place=True)
            return np.atleast_3d(np.array(_in_mode(image, "L" if grey else "RGB")))
    except UnidentifiedImageError as error:
        raise FileError(f"not an image in any of {', '.join(_FORMATS)}", Place(str(path))) from error
    except Exception as error:  # Pillow answers damage with many kinds of exception
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot read the image: {reason}", Place(str(path))) from error


def write_image(path: Path, image: Image.Image, kind: str) -> None:
    """Encoded in memory: writing to a file itself, Pillow misses a disk that fills up during a JPEG's last block."""
    image.save(contents := io.BytesIO(), kind, quality=95)
    with replacing(path) as temporary:
        temporary.write_bytes(contents.getvalue())


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.mode == "F" or (image.mode, image.format) == ("I", "TIFF"):
        raise ValueError("its pixels are floats, signed or of 32 bits, and so have no fixed range; pass them as .npy")
    if image.mode[0] == "I":  # Pillow would clip 16-bit grey at 255; Caffe keeps the high byte
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)
