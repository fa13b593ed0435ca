"""An array of a net, with its gradient."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from caffe_core.errors import InputError, ShapeError
from caffe_core.formats.stored import StoredBlob
from caffe_core.shapes import Shape, within_limits
from caffe_core.snapshot import lent

Array = Tensor | ArrayLike


def as_tensor(array: Array, what: str) -> Tensor:
    """The caller's numbers as a tensor, which may share their memory."""
    if isinstance(array, Tensor):
        if array.is_complex():
            raise InputError(f"{what} must hold real numbers, not {array.dtype}")
        return array.detach()
    try:
        values = np.asarray(array)
    except ValueError as error:
        raise InputError(f"{what} is not an array: {error}") from error
    if values.dtype.kind not in "buif":
        raise InputError(f"{what} must hold real numbers, not {type(array).__name__} of {values.dtype}")
    within_limits(values.shape, what)
    # NumPy calls an array contiguous though an axis of one runs backwards, and torch refuses that.
    is_usable = values.flags.carray and min(values.strides, default=0) >= 0
    return torch.from_numpy(values.astype(np.float32, order="C", copy=not is_usable))


class Blob:
    """Data and its gradient, as fp32 tensors in Caffe's axis order.

    Edit either in place, or assign an array of the same shape, which is copied in.
    """

    def __init__(self, data: Array, *, copy: bool = True) -> None:
        tensor = data if isinstance(data, Tensor) and not copy else as_tensor(data, "a blob's data")
        self._values = tensor.to(torch.float32, memory_format=torch.contiguous_format, copy=copy)
        self._gradient: Tensor | None = None

    @staticmethod
    def of(stored: StoredBlob) -> Blob:
        blob = Blob(stored.array())
        if stored.diff is not None:
            blob.diff = StoredBlob(stored.shape, stored.diff).array()
        return blob

    def stored(self, *, diff: bool = False) -> StoredBlob:
        # Copies, since a NumPy view of a weight would count as a write, and cost its plans a comparison.
        values = self._data().to("cpu", copy=True).numpy()
        return StoredBlob.of(values, self.diff.to("cpu", copy=True).numpy() if diff else None)

    def _data(self) -> Tensor:
        return self._values

    def _diff(self) -> Tensor:
        if self._gradient is None:
            with torch.inference_mode(False):
                self._gradient = torch.zeros_like(self._values)
        return self._gradient

    @property
    def data(self) -> Tensor:
        data = self._data()
        return lent(data) if data.is_cuda else data

    @data.setter
    def data(self, array: Array) -> None:
        _overwrite(self.data, array)

    @property
    def diff(self) -> Tensor:
        """The gradient, which is zero where there is none."""
        return self._diff()

    @diff.setter
    def diff(self, array: Array) -> None:
        _overwrite(self._diff(), array)

    @property
    def shape(self) -> Shape:
        return tuple(self._data().shape)

    def __repr__(self) -> str:
        return f"Blob{self.shape}"


class ReshapedBlob(Blob):
    """Another blob's memory under a shape of the same size, as `share_mode: PERMISSIVE` allows."""

    def __init__(self, owner: Blob, shape: Shape) -> None:
        self._owner, self._shape = owner, shape

    def _data(self) -> Tensor:
        return self._owner.data.view(self._shape)

    def _diff(self) -> Tensor:
        return self._owner.diff.view(self._shape)


def _overwrite(target: Tensor, array: Array) -> None:
    values = as_tensor(array, "a blob's new value")
    if values.shape != target.shape:
        raise ShapeError(f"a blob of shape {tuple(target.shape)} cannot take shape {tuple(values.shape)}")
    target.copy_(values)
