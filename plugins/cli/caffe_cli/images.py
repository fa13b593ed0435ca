"""Finding images and decoding them, ahead of the net."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from caffe_core import CaffeError, FileError, Place

T = TypeVar("T")

SUFFIXES = {".bmp", ".gif", ".jp2", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# Pillow knows more, among them one that it hands to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP")
_READ_AHEAD = 32


def find_images(paths: Iterable[Path], suffixes: Iterable[str] = SUFFIXES) -> list[Path]:
    """Files as they are given, and for a folder the images at any depth below it, sorted, but for hidden ones."""
    found, suffixes = [], set(suffixes)
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in suffixes and not file.is_dir()
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if not inside:
            raise FileError("there are no images in this folder", Place(str(path)))
        found += inside
    return found


def read_image(path: Path, *, grey: bool) -> NDArray[np.uint8]:
    """(height, width, 3) in RGB, or (height, width, 1), upright and without alpha."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode == "F":
                raise ValueError("its pixels are floats, which have no fixed range; pass them as .npy")
            # Pillow would clip 16-bit grey at 255; Caffe keeps the high byte.
            bytewise = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode[0] == "I" else image
            if bytewise.mode == "P":
                bytewise = bytewise.convert("RGBA")
            return np.atleast_3d(np.array(bytewise.convert("L" if grey else "RGB")))
    except UnidentifiedImageError as error:
        raise FileError(f"not an image in any of {', '.join(_FORMATS)}", Place(str(path))) from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot read the image: {reason}", Place(str(path))) from error


def read_ahead(paths: Iterable[Path], read: Callable[[Path], T]) -> Iterator[tuple[Path, T | CaffeError]]:
    """Each path with what `read` makes of it, or with its refusal, in order. Other threads do the reading."""

    def attempt(path: Path) -> tuple[Path, T | CaffeError]:
        try:
            return path, read(path)
        except CaffeError as error:
            return path, error.at(Place(str(path)))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _READ_AHEAD)) as pool:
        pending: deque[Future[tuple[Path, T | CaffeError]]] = deque()
        for path in paths:
            pending.append(pool.submit(attempt, path))
            if len(pending) > _READ_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
