"""Writes what passes through a net to an HDF5 file."""

import io
import math
import os
from collections.abc import Mapping

import h5py
from pydantic import Field
from torch import Tensor

from caffe_core import FileError, Layer, LayerClass, Params, Place, Shape, ShapeError, hookimpl, replacing

_CHUNK_FLOATS = 4096
_SPARE_BYTES = 128 << 10


class HDF5OutputParams(Params):
    file_name: str = Field(min_length=1, description="The file to write. The first pass replaces an older one.")


class HDF5Output(Layer[HDF5OutputParams]):
    """Appends its two bottoms to the datasets `data` and `label`, padded on the right to four axes.

    The file is complete after every pass.
    """

    bottoms = 2
    tops = 0
    stateful = True

    _rows = 0

    def reshape(self, data: Shape, label: Shape) -> list[Shape]:
        if not data or data[:1] != label[:1]:
            raise ShapeError(f"needs two batches of equally many items, not of shapes {data} and {label}")
        return []

    def forward(self, data: Tensor, label: Tensor) -> tuple[()]:
        name = self.params.file_name
        if self._rows and os.path.exists(name):
            try:
                self._append(name, data=data, label=label)
            except OSError as error:
                raise FileError(f"cannot write the file: {error.strerror or error}", Place(name)) from error
        else:
            self._rows = 0
            with replacing(name) as temporary:
                h5py.File(empty := io.BytesIO(), "w").close()
                temporary.write_bytes(empty.getvalue())
                self._append(str(temporary), data=data, label=label)
        self._rows += len(data)
        return ()

    def get_state(self) -> dict[str, Tensor | int | float]:
        return {"rows": self._rows}

    def set_state(self, state: Mapping[str, Tensor | int | float]) -> None:
        self._rows = int(state["rows"])

    def _append(self, path: str, **bottoms: Tensor) -> None:
        _reserve(path, sum(4 * bottom.numel() for bottom in bottoms.values()))
        with h5py.File(path, "r+") as file:
            for name, bottom in bottoms.items():
                item = (*bottom.shape[1:], *[1] * (4 - bottom.ndim))
                if name not in file:
                    chunk = (_CHUNK_FLOATS // (math.prod(item) + 1) + 1, *item)
                    file.create_dataset(name, (0, *item), "f4", maxshape=(None, *item), chunks=chunk)
                if file[name].shape[1:] != item:
                    raise ShapeError(f"items of shape {item} cannot follow those of shape {file[name].shape[1:]}")
                file[name].resize(self._rows + len(bottom), axis=0)
                file[name][self._rows :] = bottom.detach().cpu().reshape(len(bottom), *item).numpy()


def _reserve(path: str, size: int) -> None:
    """A disk that fills up under HDF5 crashes the process. It writes over these zeros, and cuts off the rest."""
    with open(path, "ab") as file:
        file.write(bytes(size + size // 50 + _SPARE_BYTES))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [HDF5Output]
