"""Weight files, with pycaffe's leniency and its errors."""

import os
import warnings

import caffe_core
from caffe_core import CaffeError, FileError, Place, StrPath


class MissingFileError(FileError, RuntimeError):
    """pycaffe raises `RuntimeError` for this, and programs catch it."""


def require_file(path: StrPath) -> None:
    if not os.path.exists(path):
        try:
            caffe_core.read_bytes(path, 0)
        except FileError as error:
            raise MissingFileError(error.fact, error.place) from None


def load_weights(net: caffe_core.Net, path: StrPath) -> None:
    """Copies in the layers that match by name. Caffe says nothing if none does; here that is a warning."""
    require_file(path)
    stored = caffe_core.read_weights(path) if os.path.getsize(path) else []
    if not any(layer.name in net.params for layer in stored):
        if net.params:
            warnings.warn(f"{os.fspath(path)} has weights for none of the net's layers", stacklevel=3)
        return
    try:
        net.load_weights(stored)
    except CaffeError as error:
        raise error.at(Place(os.fspath(path))) from None


def save_hdf5(net: caffe_core.Net, path: StrPath) -> None:
    """Under any name, though the core goes by the suffix."""
    with caffe_core.replacing(path) as temporary:
        try:
            net.save_weights(named := temporary.with_suffix(".h5"))
        except FileError as error:
            raise FileError(error.fact, Place(os.fspath(path))) from error.__cause__
        named.replace(temporary)
