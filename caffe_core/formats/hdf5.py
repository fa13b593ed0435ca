"""Weights in HDF5, as `/data/{layer}/{index}`."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from caffe_core.errors import FileError, Place
from caffe_core.formats.files import StrPath
from caffe_core.formats.stored import Floats, StoredBlob, StoredLayer
from caffe_core.shapes import MOST_ELEMENTS

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_MOST_BLOBS = 10_000
_BEST_COMPRESSION = 1000


def is_named_hdf5(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith((".h5", ".hdf5"))


def read_weights(path: StrPath, diffs: bool) -> list[StoredLayer]:
    h5py, place = _import_h5py(), Place(os.fspath(path))

    def arrays_in(file: Any, group: str) -> dict[tuple[str, int], Floats]:
        """By layer and index. A slash in a layer's name nests its group."""
        arrays = {}

        def visit(name: str, item: Any) -> None:
            layer, _, index = name.rpartition("/")
            if isinstance(item, h5py.Dataset) and index.isdecimal() and int(index) < _MOST_BLOBS:
                if item.external or item.is_virtual:
                    raise FileError(f"/{group}/{name} points into another file, which weights may not do", place)
                if item.size > MOST_ELEMENTS or item.id.get_storage_size() * _BEST_COMPRESSION < item.size:
                    raise FileError(f"/{group}/{name} claims more values than the file holds; it is damaged", place)
                arrays[layer, int(index)] = np.asarray(item[()], np.float32)

        if isinstance(file.get(group, getlink=True), h5py.HardLink) and isinstance(file[group], h5py.Group):
            file[group].visititems(visit)
        return arrays

    try:
        with h5py.File(path, "r") as file:
            if "data" not in file:
                raise FileError('this HDF5 file has no "data" group, so it holds no Caffe weights', place)
            data, diff = arrays_in(file, "data"), arrays_in(file, "diff") if diffs else {}
    except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
        raise FileError(f"the HDF5 file is truncated or damaged: {error}", place) from error
    layers: dict[str, dict[int, StoredBlob]] = defaultdict(dict)
    for (layer, index), array in data.items():
        layers[layer][index] = StoredBlob.of(array, diff.get((layer, index)))
    return [
        StoredLayer(name, tuple(map(blobs.get, range(max(blobs) + 1))), complete=False)
        for name, blobs in layers.items()
    ]


def encode_weights(layers: Iterable[StoredLayer]) -> memoryview:
    """In memory, because the HDF5 library cannot recover from a full disk."""
    contents = io.BytesIO()
    with _import_h5py().File(contents, "w") as file:
        data = file.create_group("data")
        for layer in layers:
            group = data.require_group(layer.name.strip("/") or ".")
            for index, blob in enumerate(layer.blobs):
                if blob is not None:
                    group[str(index)] = blob.array()
                    if blob.diff is not None:
                        file[f"diff/{layer.name}/{index}"] = blob.diff.reshape(blob.shape)
    return contents.getbuffer()


def _import_h5py() -> ModuleType:
    try:
        import h5py
    except ImportError as error:
        raise FileError("HDF5 weights need h5py: pip install h5py") from error
    module: ModuleType = h5py
    return module
