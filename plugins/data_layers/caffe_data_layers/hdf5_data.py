"""Batches from the datasets of HDF5 files."""

from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np
from pydantic import Field

from caffe_core import (
    Blocks,
    FileError,
    LayerClass,
    ParameterError,
    Place,
    ShapeError,
    at_least,
    find_path,
    hookimpl,
    quote,
    quote_all,
)
from caffe_data_layers.common.lists import read_lines
from caffe_data_layers.common.reader import Draws, Floats, Reader, SynchronizeFields
from caffe_data_layers.common.transform import TransformParams

LARGEST_IN_MEMORY = 64 << 20
"""A dataset of more bytes is read row by row."""

Columns = Sequence[Any]
"""A dataset or an array for each top."""


class HDF5DataParams(SynchronizeFields):
    source: str = Field(min_length=1, description="A text file with the name of an HDF5 file on each line.")
    batch_size: int = Field(gt=0, description="Rows in a batch, in each process.")
    shuffle: bool = Field(False, description="For each epoch, a new order of the files and of the rows in each.")


class HDF5DataBlocks(Blocks):
    hdf5_data_param: HDF5DataParams
    transform_param: TransformParams | None = Field(None, description="Refused, as in Caffe.")


class HDF5Data(Reader[HDF5DataBlocks]):
    """Each top takes its rows from the dataset of its own name. A batch runs on into the next file."""

    tops = at_least(1)

    def setup(self) -> None:
        settings = self.params.hdf5_data_param
        if self.params.transform_param is not None:
            raise ParameterError("HDF5Data does not transform; remove transform_param, or add a Scale or Power layer")
        self.open(settings.source, settings.batch_size, stream=settings.stream)
        if h5py.is_hdf5(self.source):
            raise FileError(f"source {quote(settings.source)} is an HDF5 file; it must be a text file that lists them")
        self._files = [(name, Place(str(self.source), line)) for name, line in read_lines(self.source)]
        shapes = [[dataset.shape for dataset in self._datasets(*file)] for file in self._files]
        self._rows_in = [each[0][0] for each in shapes]
        for (name, place), each in zip(self._files, shapes, strict=True):
            if [shape[1:] for shape in each] != [shape[1:] for shape in shapes[0]]:
                raise ShapeError(f"{quote(name)} has shapes {each}, but the first file has {shapes[0]}", place)

    def records(self, epoch: int, first_row: int) -> Iterator[tuple[Columns, int]]:
        for index in self._in_order(len(self._files), epoch):
            if first_row < self._rows_in[index]:
                columns = list(map(_in_memory_if_small, self._datasets(*self._files[index])))
                for row in self._in_order(self._rows_in[index], epoch, index + 1)[first_row:]:
                    yield columns, row
            first_row = max(0, first_row - self._rows_in[index])

    def load(self, records: Sequence[tuple[Columns, int]], draws: Draws) -> list[Floats]:
        tops = range(self.context.tops)
        return [np.array([_read(columns[top], row) for columns, row in records], np.float32) for top in tops]

    def _in_order(self, length: int, *when: int) -> Any:
        return self.order(length, *when) if self.params.hdf5_data_param.shuffle else range(length)

    def _datasets(self, name: str, place: Place) -> Columns:
        """The file closes when the last of them goes."""
        path = find_path(name, place)
        try:
            file = h5py.File(path, "r", rdcc_nbytes=LARGEST_IN_MEMORY)
        except OSError as error:
            reason = error if path.exists() else "there is no such file"
            raise FileError(f"cannot read {quote(name)}: {reason}", place) from error
        datasets = [file.get(top) for top in self.context.top_names]
        for top, dataset in zip(self.context.top_names, datasets, strict=True):
            if not isinstance(dataset, h5py.Dataset):
                raise FileError(f"{quote(name)} has no dataset {quote(top)}; it holds {quote_all(file)}", place)
            if dataset.dtype.kind not in "buif" or not dataset.shape:
                raise FileError(f"dataset {quote(top)} of {quote(name)} does not hold rows of numbers", place)
        if len({len(dataset) for dataset in datasets}) > 1:
            rows = ", ".join(f"{len(dataset):,}" for dataset in datasets)
            raise ShapeError(f"the datasets of {quote(name)} need equally many rows, but have {rows}", place)
        return datasets


def _in_memory_if_small(dataset: Any) -> Any:
    return _read(dataset, ()) if dataset.nbytes <= LARGEST_IN_MEMORY else dataset


def _read(column: Any, rows: object) -> Any:
    try:
        return column[rows]
    except OSError as error:
        raise FileError(f"{quote(column.file.filename)} is damaged: {error}") from error


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [HDF5Data]
