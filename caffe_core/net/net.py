"""The front of it all."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from caffe_core.blob import Array, Blob, as_tensor
from caffe_core.errors import DeviceError, InputError, Problems, quote, quote_all
from caffe_core.formats import hdf5
from caffe_core.formats.caffemodel import read_weights, write_weights
from caffe_core.formats.files import StrPath
from caffe_core.formats.message import Message
from caffe_core.names import Named, refuse_unknown
from caffe_core.net import weights as weight_blobs
from caffe_core.net.activations import ActivationBlob, own_copy
from caffe_core.net.arithmetic import find_target, outside_inference_mode
from caffe_core.net.assemble import assemble
from caffe_core.net.graph import Graph, Value
from caffe_core.net.launch import copy_to
from caffe_core.net.loading import WeightReport, match_weights, refuse_noise
from caffe_core.net.program import Watcher
from caffe_core.net.runner import Runner
from caffe_core.net.steps import SKIP_IDENTITIES
from caffe_core.registry.registry import Registry, default_registry

_watching: ContextVar[tuple["Net", Watcher] | None] = ContextVar("watching", default=None)


class Net:
    """A Caffe model, ready to run.

    Args:
        prototxt: The net's definition: a path, or what `parse_prototxt` returns.
        weights: A caffemodel or HDF5 file. Outside the train phase it must leave no layer on its fillers.
        phase, level, stages: The state that the layers' `include` and `exclude` rules are held against.
        device: "cpu", "cuda" or "cuda:N".
        precision: "fp32", which is true fp32; "bf16"; and on CUDA "tf32" or "fp16".
        tuned: False runs one plain step per layer, without the plugins' passes.
        registry: Where to find layer types, if not among everything installed.
    """

    graph: Graph
    blobs: Mapping[str, Blob]
    """Every blob by name, as the latest pass left it."""
    params: Mapping[str, tuple[Blob, ...]]
    """The weights of each layer that has any. An edit counts from the next pass."""
    weights: Mapping[Value, Blob]
    """Each weight once, however many layers share it, under the keys of `graph.weights`."""

    @outside_inference_mode
    def __init__(
        self,
        prototxt: StrPath | Message,
        weights: StrPath | None = None,
        *,
        phase: str = "test",
        level: int = 0,
        stages: Iterable[str] = (),
        device: str | torch.device = "cpu",
        precision: str = "fp32",
        tuned: bool = True,
        registry: Registry | None = None,
    ) -> None:
        target, registry, problems = find_target(device, precision), registry or default_registry(), Problems()
        graph = assemble(
            prototxt, problems, phase=phase, level=level, stages=stages, device=target.device, registry=registry
        )
        problems.raise_any()
        if target.dtype != torch.float32 and (graph.phase == "train" or not tuned):
            raise DeviceError(f"precision {precision} is for the tuned plan, outside the train phase")
        arrays = {}
        if weights is not None:
            match = match_weights(graph, read_weights(weights), os.fspath(weights), problems)
            refuse_noise(graph, match, os.fspath(weights), problems)
            problems.raise_any()
            arrays = match.arrays
        self.graph, self.device, self.precision = graph, target.device, precision
        self._passes = [SKIP_IDENTITIES, *registry.passes()] if tuned else []
        self._target = target
        self._hold(weight_blobs.allocate(graph, arrays, target.device))

    def _hold(self, weights: Mapping[Value, Blob]) -> None:
        tensors = {value: blob.data for value, blob in weights.items()}
        self._runner = Runner(self.graph, tensors, self._target, self._passes)
        self.weights = weights
        self.params = Named("layer with weights", weight_blobs.by_layer(self.graph, weights))
        self.blobs = Named("blob", {name: ActivationBlob(self._runner, name) for name in self.graph.blobs})

    @property
    def inputs(self) -> tuple[str, ...]:
        """The blobs that `forward` takes."""
        return tuple(self.graph.inputs)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The blobs that `forward` returns: those that no layer reads, sorted by name."""
        return tuple(self.graph.outputs)

    @property
    def loss(self) -> Tensor:
        """The latest pass's weighted sum of losses."""
        run, total = self._runner.latest, torch.zeros((), device=self.device)
        for value, weight in self.graph.losses.items() if run.values else ():
            total.add_(run.values[value].detach().sum(), alpha=weight)
        return total

    @outside_inference_mode
    def forward(self, /, **inputs: Array) -> dict[str, Tensor]:
        """Runs the net on tensors or arrays of any size that its layers allow, and returns the outputs.

        Name every input, or none to run on the `data` of the input blobs. The results are the caller's to keep.
        """
        graph = self.graph
        held = {} if inputs else {name: self.blobs[name].data for name in graph.inputs}
        if inputs and inputs.keys() != graph.inputs.keys():
            refuse_unknown(inputs, graph.inputs, "input")
            raise InputError(f"no array was given for input {quote_all(graph.inputs.keys() - inputs.keys())}")
        tensors = [
            copy_to(held[name] if held else as_tensor(inputs[name], f"input {quote(name)}"), self.device)
            for name in graph.inputs
        ]
        watching = _watching.get()
        run = self._runner.forward(tensors, watching[1] if watching and watching[0] is self else None)
        # A tensor that the user fills before each pass stays the blob's, unless a layer overwrites the blob.
        run.data.update((name, tensor) for name, tensor in held.items() if len(set(graph.blobs[name])) == 1)
        return {name: own_copy(run.values[value]) for name, value in graph.outputs.items()}

    @outside_inference_mode
    def backward(self, /, **diffs: Array) -> None:
        """Propagates gradients through the latest pass. They replace the blobs' diffs and add to the weights'.

        Name the diffs of any outputs; one left out gets its loss weight, or zero. With none named, those
        written to the output blobs' `diff` are used. As in Caffe, only weights that a loss depends on get a
        gradient, and no input does, unless the prototxt says `force_backward: true`.
        """
        graph, run = self.graph, self._runner.latest
        refuse_unknown(diffs, graph.outputs, "output")
        if not run.values or (graph.phase == "train" and run.recorded is None):
            raise InputError("there is no pass to go back through; call forward first")
        if not graph.losses and not graph.force_backward:
            warnings.warn("all gradients are zero: the net has no loss and no force_backward: true", stacklevel=2)
        seeds = {value: torch.full_like(run.values[value], weight) for value, weight in graph.losses.items()}
        for name, diff in (diffs or run.diffs).items():
            if value := graph.outputs.get(name):
                seeds[value] = copy_to(as_tensor(diff, f"the diff of {quote(name)}"), self.device)
                if (given := tuple(seeds[value].shape)) != (needed := tuple(run.values[value].shape)):
                    raise InputError(f"output {quote(name)} has shape {needed}, but its diff has shape {given}")
        gradients = self._runner.backward(run, seeds)
        learning = [value for value in self.weights if value in gradients]
        if learning:
            torch._foreach_add_([self.weights[v].diff for v in learning], [gradients.pop(v) for v in learning])
        run.gradients, run.diffs = gradients, {}

    def clear_diffs(self) -> None:
        """Sets the gradient of every weight to zero."""
        if self.weights:
            torch._foreach_zero_([blob.diff for blob in self.weights.values()])

    def load_weights(self, path: StrPath, *, skip: Collection[str] = ()) -> WeightReport:
        """Copies in the layers that match by name, other than those in `skip`; the rest keep their values.

        If any of them does not fit, nothing is changed.
        """
        problems = Problems()
        match = match_weights(self.graph, read_weights(path), os.fspath(path), problems, skip)
        problems.raise_any()
        for value, array in match.arrays.items():
            self.weights[value].data = array
        return match.report

    def save_weights(self, path: StrPath, *, diffs: bool = False) -> None:
        """Writes a caffemodel, or HDF5 if the name ends in `.h5`. If that fails, an earlier file stays whole."""
        layers = weight_blobs.for_saving(self.graph, self.weights, diffs=diffs, owners_only=hdf5.is_named_hdf5(path))
        write_weights(path, layers, self.graph.name)

    def share_weights(self, other: "Net") -> None:
        """From now on uses the other net's very blobs, in each layer that has a namesake there."""
        if other.device != self.device:
            raise DeviceError(f"a net on {self.device} cannot share the weights of one on {other.device}")
        self._hold({**self.weights, **weight_blobs.namesakes(self.graph, other.params)})

    @contextmanager
    def watch(self, watcher: Watcher) -> Iterator[None]:
        """Within the block, `forward` in this thread calls `watcher(step, outputs)` after each step of the plan."""
        token = _watching.set((self, watcher))
        try:
            yield
        finally:
            _watching.reset(token)

    def __repr__(self) -> str:
        layers, inputs, outputs = len(self.graph.nodes), quote_all(self.inputs), quote_all(self.outputs)
        return f"<Net {quote(self.graph.name)}: {layers} layers from [{inputs}] to [{outputs}] on {self.device}>"
