"""Folders for a command's output."""

from pathlib import Path

from caffe_core import FileError, Place


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder: {error.strerror}", Place(str(folder))) from error
