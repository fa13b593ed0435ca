"""Writes what passes through a net to an HDF5 file."""

import os
from collections.abc import Mapping

import h5py
from pydantic import Field
from torch import Tensor

from caffe_core import FileError, Layer, LayerClass, Params, Place, Shape, ShapeError, hookimpl, replacing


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
                raise FileError(f"cannot write the file: {error}", Place(name)) from error
        else:
            self._rows = 0
            with replacing(name) as temporary:
                self._append(str(temporary), data=data, label=label)
        self._rows += len(data)
        return ()

    def get_state(self) -> dict[str, Tensor | int | float]:
        return {"rows": self._rows}

    def set_state(self, state: Mapping[str, Tensor | int | float]) -> None:
        self._rows = int(state["rows"])

    def _append(self, path: str, **bottoms: Tensor) -> None:
        with h5py.File(path, "a") as file:
            for name, bottom in bottoms.items():
                item = (*bottom.shape[1:], *[1] * (4 - bottom.ndim))
                if name not in file:
                    file.create_dataset(name, (0, *item), "f4", maxshape=(None, *item))
                if file[name].shape[1:] != item:
                    raise ShapeError(f"items of shape {item} cannot follow those of shape {file[name].shape[1:]}")
                file[name].resize(self._rows + len(bottom), axis=0)
                file[name][self._rows :] = bottom.detach().cpu().reshape(len(bottom), *item).numpy()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [HDF5Output]
