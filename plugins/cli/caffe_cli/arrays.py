"""NumPy's .npy and .npz files, in and out."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from caffe_core import FileError, Place, ShapeError, replacing


def is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_array(path: Path) -> NDArray[Any]:
    """Mapped, not read, and never unpickled."""
    try:
        array: NDArray[Any] = npy.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, or holds no plain array"
        raise FileError(f"cannot read the .npy file: {reason}", Place(str(path))) from error
    if array.dtype.kind not in "buif":
        raise FileError(f"the array must hold real numbers, not {array.dtype}", Place(str(path)))
    return array


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Those of a .npz, by name. None is unpickled."""
    try:
        with path.open("rb") as file, NpzFile(file) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, or holds more than plain arrays"
        raise FileError(f"cannot read the .npz file: {reason}", Place(str(path))) from error


class Rows:
    """Arrays of one shape, written as they come, along the first axis of one array."""

    def __init__(self, file: BinaryIO) -> None:
        self.shape: tuple[int, ...] = (0,)
        self._file = file

    def append(self, rows: NDArray[np.float32]) -> None:
        if not self._file.tell():
            self.shape = (0, *rows.shape[1:])
            self.write_header()
        if rows.shape[1:] != self.shape[1:]:
            raise ShapeError(f"its result has shape {rows.shape[1:]}, so it cannot join those of {self.shape[1:]}")
        self._file.write(rows.astype("<f4", copy=False).tobytes())
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])

    def write_header(self) -> None:
        """NumPy leaves room in the header for the first axis to grow."""
        self._file.seek(0)
        npy.write_array_header_1_0(self._file, {"descr": "<f4", "fortran_order": False, "shape": self.shape})


@contextmanager
def writing_rows(path: Path) -> Iterator[Rows]:
    with replacing(path) as temporary, temporary.open("wb") as file:
        rows = Rows(file)
        yield rows
        if not file.tell():
            raise FileError("nothing was saved, since no input gave a result", Place(str(path)))
        rows.write_header()
