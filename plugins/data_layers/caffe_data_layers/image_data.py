"""Batches from a list of image files."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from caffe_core import Blocks, CaffeError, LayerClass, ParameterError, Place, between, hookimpl
from caffe_data_layers.common import images
from caffe_data_layers.common.lists import ListedImage, find_listed, read_image_list
from caffe_data_layers.common.reader import Draws, Floats, Position, Reader, SynchronizeFields
from caffe_data_layers.common.threads import in_parallel
from caffe_data_layers.common.transform import OldTransformFields, Transform, TransformParams


class ImageDataParams(OldTransformFields, SynchronizeFields):
    source: str = Field(min_length=1, description="A text file with an image's name and its label on each line.")
    batch_size: int = Field(1, gt=0, description="Images in a batch, in each process.")
    root_folder: str = Field("", description="Put in front of each name.")
    shuffle: bool = Field(False, description="A new order for each epoch.")
    rand_skip: int = Field(0, ge=0, description="Start at a random line below this one.")
    new_height: int = Field(0, ge=0, le=1 << 15, description="Resize to this height, before the transform.")
    new_width: int = Field(0, ge=0, le=1 << 15, description="Resize to this width.")
    is_color: bool = Field(True, description="Three channels in the order BGR, or else one.")

    @model_validator(mode="after")
    def _both_sizes(self) -> Self:
        if bool(self.new_height) != bool(self.new_width):
            raise ValueError("give both new_height and new_width, or neither")
        return self


class ImageDataBlocks(Blocks):
    image_data_param: ImageDataParams
    transform_param: TransformParams = TransformParams()


class ImageData(Reader[ImageDataBlocks]):
    """The images of a list, (N, C, H, W), and their labels (N)."""

    tops = between(1, 2)

    def setup(self) -> None:
        settings, transform = self.params.image_data_param, self.params.transform_param
        self.open(settings.source, settings.batch_size, stream=settings.stream)
        self.data_dependent = settings.batch_size == 1 and not (transform.crop_size or settings.new_height)
        self._listed, self._transform = read_image_list(self.source), Transform(transform, self.context)
        if settings.rand_skip > len(self._listed):
            raise ParameterError(f"rand_skip {settings.rand_skip} is more than the {len(self._listed):,} images listed")
        self.position = Position(0, self.seed % (settings.rand_skip or 1))

    def records(self, epoch: int, first_row: int) -> Iterator[ListedImage]:
        length = len(self._listed)
        rows = self.order(length, epoch) if self.params.image_data_param.shuffle else range(length)
        return (self._listed[row] for row in rows[first_row:])

    def load(self, records: Sequence[ListedImage], draws: Draws) -> list[Floats]:
        batch = self._transform(in_parallel(self._read, records), draws)
        return [batch, np.array([each.label for each in records], np.float32)]

    def _read(self, listed: ListedImage) -> images.Pixels:
        settings, place = self.params.image_data_param, Place(str(self.source), listed.line)
        try:
            pixels = images.decode(find_listed(settings.root_folder, listed.name, place), settings.is_color)
        except CaffeError as error:
            raise error.at(place) from error.__cause__
        return images.resize(pixels, settings.new_height, settings.new_width) if settings.new_height else pixels


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [ImageData]
