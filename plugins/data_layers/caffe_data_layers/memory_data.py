"""Data and labels that the caller supplies."""

import math

from pydantic import Field
from torch import Tensor

from caffe_core import Fed, LayerClass, Params, Shape, ShapeError, between, hookimpl


class MemoryDataParams(Params):
    batch_size: int = Field(gt=0, description="Items in a batch, until the caller brings another number.")
    channels: int = Field(gt=0, description="Of each item.")
    height: int = Field(gt=0, description="Of each item.")
    width: int = Field(gt=0, description="Of each item.")


class MemoryData(Fed[MemoryDataParams]):
    """Both tops are inputs of `forward`: data (N, C, H, W), and N labels, which become (N, 1, 1, 1).

    As with Caffe's arrays, `transform_param` is not applied.
    """

    tops = between(2, 2)

    def declared_shapes(self) -> list[Shape]:
        size = self.params
        return [(size.batch_size, size.channels, size.height, size.width), (size.batch_size,)]

    def reshape(self, *fed: Shape) -> list[Shape]:
        (data, labels), item = fed, self.declared_shapes()[0][1:]
        if data[1:] != item:
            raise ShapeError(f"takes a batch of items of shape {item}, not an array of shape {data}")
        if math.prod(labels) != data[0]:
            raise ShapeError(f"takes one label for each of the {data[0]} items, not an array of shape {labels}")
        return [data, (data[0], 1, 1, 1)]

    def forward(self, *fed: Tensor) -> list[Tensor]:
        data, labels = fed
        return [data, labels.reshape(-1, 1, 1, 1)]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [MemoryData]
