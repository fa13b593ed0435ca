"""Batches from a database of Datums."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Literal

import numpy as np
from pydantic import Field

from caffe_core import Blocks, LayerClass, ParameterError, between, hookimpl
from caffe_data_layers.common.reader import Draws, Floats, Reader, SynchronizeFields
from caffe_data_layers.common.threads import in_parallel
from caffe_data_layers.common.transform import OldTransformFields, Transform, TransformParams
from caffe_data_layers.databases import datum
from caffe_data_layers.databases.reading import find_database


class DataParams(OldTransformFields, SynchronizeFields):
    source: str = Field(min_length=1, description="The database's folder.")
    batch_size: int = Field(gt=0, description="Records in a batch, in each process.")
    backend: Literal["LEVELDB", "LMDB", "IMAGEDB"] = Field("LEVELDB", description="The files decide, not this.")
    prefetch: int = Field(4, ge=0, le=1000, description="How many batches are prepared ahead.")
    shuffle: bool = Field(False, description="NVCaffe's: a new order for each epoch. The keys are held in memory.")
    enable_random_selection: bool = Field(False, description="MyCaffe's name for shuffle.")
    force_encoded_color: bool = Field(False, description="Ignored, as in Caffe: use force_color.")
    rand_skip: int = Field(0, ge=0, description="Ignored, as in Caffe.")


class DataBlocks(Blocks):
    data_param: DataParams
    transform_param: TransformParams = TransformParams()


class Data(Reader[DataBlocks]):
    """The Datums of an LMDB or a LevelDB in the order of their keys: (N, C, H, W), and the labels (N) if asked for.

    A Datum holds bytes, floats or an encoded image. Images decode to BGR, or stay grey.
    """

    tops = between(1, 2)

    def setup(self) -> None:
        settings, transform = self.params.data_param, self.params.transform_param
        if settings.backend == "IMAGEDB":
            raise ParameterError(
                "backend IMAGEDB is MyCaffe's SQL database, which cannot be read here; "
                "make an LMDB of the images with caffe convert_imageset"
            )
        self.open(settings.source, settings.batch_size, prefetch=settings.prefetch, stream=settings.stream)
        self.data_dependent = settings.batch_size == 1 and not transform.crop_size
        self._database, self._transform = find_database(self.source), Transform(transform, self.context)

    def records(self, epoch: int, first_row: int) -> Iterator[bytes]:
        if not (self.params.data_param.shuffle or self.params.data_param.enable_random_selection):
            return self._database.values(first_row)
        return self._database.look_up([self._keys[row] for row in self.order(len(self._keys), epoch)[first_row:]])

    def load(self, records: Sequence[bytes], draws: Draws) -> list[Floats]:
        transform, datums = self.params.transform_param, list(map(datum.parse, records))
        colour = transform.force_color if transform.force_color or transform.force_gray else None
        to_array = partial(datum.to_array, colour=colour)
        arrays = in_parallel(to_array, datums) if datums[0].encoded else list(map(to_array, datums))
        return [self._transform(arrays, draws), np.array([each.label for each in datums], np.float32)]

    @cached_property
    def _keys(self) -> list[bytes]:
        return list(self._database.keys())


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Data]
