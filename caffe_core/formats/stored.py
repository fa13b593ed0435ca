"""Weights as a file holds them, whatever its format."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from caffe_core.errors import WeightsError
from caffe_core.shapes import Shape

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class StoredBlob:
    """A shape and values, which in a damaged file need not agree."""

    shape: Shape
    values: Floats
    diff: Floats | None = None

    @classmethod
    def of(cls, array: Floats, diff: Floats | None = None) -> "StoredBlob":
        return cls(array.shape, array, diff)

    def has_shape(self, shape: Shape) -> bool:
        """Axes of size 1 aside, which old files add."""
        return [size for size in self.shape if size != 1] == [size for size in shape if size != 1]

    def array(self) -> Floats:
        if min(self.shape, default=0) < 0 or math.prod(self.shape) != self.values.size:
            raise WeightsError(f"a blob of shape {self.shape[:32]} holds {self.values.size:,} values; it is damaged")
        return self.values.reshape(self.shape)


@dataclass(frozen=True)
class StoredLayer:
    name: str
    blobs: tuple[StoredBlob | None, ...]
    """HDF5 files store a shared blob under its owner alone, and have `None` for it elsewhere."""
    type: str = ""
    complete: bool = True
    """False if shared blobs may also have been left off the end."""
