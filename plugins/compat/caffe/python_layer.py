"""Layers that users write in Python, on NumPy arrays and with a backward pass of their own."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

import caffe_core
from caffe import TEST, TRAIN
from caffe.blob import Blob, Blobs, Floats
from caffe_core import Fill, Filler, LayerClass, ParameterError, Params, Shape, Weight, at_least, hookimpl, quote


class Layer:
    """The base of a user's layer. `param_str`, `phase` and `blobs` are in place before `setup`."""

    type = "Python"
    param_str: str
    phase: int
    blobs: Blobs

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Runs once. `self.blobs.add_blob(*shape)` adds a weight."""

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Runs after `setup`, and before each `forward`."""

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define backward")


class PythonParams(Params):
    module: str = Field(min_length=1, description="Imported from sys.path.")
    layer: str = Field(min_length=1, description="A subclass of caffe.Layer in that module.")
    param_str: str = Field("", description="Handed to the layer as it is.")
    share_in_parallel: bool = Field(False, description="Accepted, and has no effect.")


class _AsSetUp(Filler):
    """The values that a layer gave one of its blobs in `setup`."""

    type: str = "python_blob"
    values: Any = None


class Python(caffe_core.Layer[PythonParams]):
    """Runs a subclass of `caffe.Layer`."""

    bottoms = at_least(0)
    tops = at_least(0)
    stateful = True
    data_dependent = True

    def setup(self) -> None:
        params, context = self.params, self.context
        self.users: Any = self._users_class()()
        self.users.param_str = self.users.param_str_ = params.param_str
        self.users.phase, self.users.blobs = TRAIN if context.training else TEST, Blobs()
        self.bottom, self.top = Blobs(), Blobs(Blob(0) for _ in range(context.tops))
        self._weights: list[Weight] | None = None
        self._coming: list[list[Tensor]] = []

    def reshape(self, *bottoms: Shape) -> list[Shape]:
        """Only the first call reaches the user's layer, whose `reshape` may well read its next batch."""
        if self._weights is None:
            self.bottom.extend(Blob(*shape) for shape in bottoms)
            self.users.setup(self.bottom, self.top)
            self.users.reshape(self.bottom, self.top)
            for index, bottom in enumerate(self.bottom[: len(self.top)]):
                if self.top[index].shape == (0,):  # only a layer that works in place leaves a top unshaped
                    self.top[index] = bottom
            self._weights = [Weight(tuple(blob.shape), _AsSetUp(values=blob.data)) for blob in self.users.blobs]
        return [tuple(blob.shape) for blob in self.top]

    def weights(self, *bottoms: Shape) -> list[Weight]:
        return self._weights or []

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        # The core replays a pass on a shallow copy from just before it. That copy finds the tops in this list,
        # so the user's forward runs once a pass, as in Caffe.
        done, self._coming = self._coming, []
        if not done:
            done.append(self._run_forward(inputs))
        tie: Callable[..., Sequence[Tensor]] = _UsersGradient.apply
        return tie(self, done[0], *inputs) if self.top else ()

    def _run_forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.reshape(*(tuple(tensor.shape) for tensor in inputs[: self.context.bottoms]))
        for blob, tensor in zip(self.bottom, inputs, strict=False):
            blob.reshape(*tensor.shape)
            blob.data[...] = tensor.numpy(force=True)
        with self._lending(inputs[len(self.bottom) :]):
            self.users.reshape(self.bottom, self.top)
            self.users.forward(self.bottom, self.top)
        return [self._tensor(blob.data) for blob in self.top]

    def gradients(self, diffs: Sequence[Tensor], weights: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor]:
        """Of the bottoms and then the weights."""
        for blob in self.bottom:
            blob.diff[...] = 0
        for blob, diff in zip(self.top, diffs, strict=True):
            blob.diff[...] = diff.numpy(force=True)
        with self._lending(weights):
            self.users.backward(self.top, list(wanted[: len(self.bottom)]), self.bottom)
            return [self._tensor(blob.diff) for blob in (*self.bottom, *self.users.blobs)]

    @contextmanager
    def _lending(self, weights: Sequence[Tensor]) -> Iterator[None]:
        """Within the block the layer's blobs are the pass's weights, with diffs that start at zero."""
        usual = [blob.stores for blob in self.users.blobs]
        for blob, weight in zip(self.users.blobs, weights, strict=True):
            blob.stores = _Lent(weight), _Lent(torch.zeros(weight.shape))
        try:
            yield
        finally:
            for blob, stores in zip(self.users.blobs, usual, strict=False):
                blob.stores = stores

    def _tensor(self, array: Floats) -> Tensor:
        return torch.tensor(array, device=self.context.device)

    def _users_class(self) -> Any:
        module, name = self.params.module, self.params.layer
        try:
            found = getattr(importlib.import_module(module), name, None)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise MissingModuleError(f"there is no module {quote(module)}; put its folder on PYTHONPATH") from error
        if not (isinstance(found, type) and issubclass(found, Layer)):
            raise ParameterError(f"the module {quote(module)} has no subclass of caffe.Layer named {quote(name)}")
        return found


class MissingModuleError(ParameterError, ImportError):
    """A prototxt names a module that is not on `sys.path`."""


@dataclass(frozen=True)
class _Lent:
    tensor: Tensor

    def view(self, shape: Shape) -> Floats:
        return self.tensor.numpy(force=True).reshape(shape)


class _UsersGradient(torch.autograd.Function):
    """Ties tops that the user's forward made to the inputs, through the user's backward."""

    @staticmethod
    def forward(context: Any, layer: Python, tops: Sequence[Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
        context.layer, context.weights = layer, [weight.detach() for weight in inputs[len(layer.bottom) :]]
        return tuple(top.detach() for top in tops)

    @staticmethod
    def backward(context: Any, *diffs: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.layer.gradients(diffs, context.weights, context.needs_input_grad[2:])


def _fill_as_set_up(blob: Tensor, filler: Any) -> None:
    blob.copy_(torch.from_numpy(filler.values))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Python]


@hookimpl
def caffe_fillers() -> Mapping[str, Fill]:
    return {_AsSetUp().type: _fill_as_set_up}
