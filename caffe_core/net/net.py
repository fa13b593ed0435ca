"""The front of it all."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from caffe_core.blob import Array, Blob
from caffe_core.collection import BlobCollection
from caffe_core.errors import DeviceError, ParameterError, Problems, quote, quote_all
from caffe_core.formats import hdf5
from caffe_core.formats.caffemodel import read_weights, write_weights
from caffe_core.formats.files import StrPath
from caffe_core.formats.message import Message
from caffe_core.formats.stored import StoredLayer
from caffe_core.names import Named
from caffe_core.net import weights as weight_blobs
from caffe_core.net.arithmetic import find_target, outside_inference_mode
from caffe_core.net.assemble import as_phase, assemble
from caffe_core.net.calibration import Samples, calibrated
from caffe_core.net.engine import ActivationBlob, Engine, Setup
from caffe_core.net.graph import Graph, Value
from caffe_core.net.heap import keep_freed_memory
from caffe_core.net.history import History
from caffe_core.net.infer import shapes_for
from caffe_core.net.layers import Layers
from caffe_core.net.loading import WeightReport, match_weights, refuse_noise
from caffe_core.net.module import NetModule
from caffe_core.net.plan import Target
from caffe_core.net.program import Watcher
from caffe_core.net.steps import SKIP_IDENTITIES
from caffe_core.net.variants import carry_state, variant_of
from caffe_core.net.watchers import watching
from caffe_core.registry.registry import Registry, default_registry
from caffe_core.shapes import Shape


class Net:
    """A Caffe model, ready to run.

    Args:
        prototxt: The net's definition: a path, or what `parse_prototxt` returns.
        weights: A caffemodel or HDF5 file. Outside the train phase it must leave no layer on its fillers.
        phase, level, stages: The state that the layers' `include` and `exclude` rules are held against.
        device: "cpu", "cuda" or "cuda:N".
        precision: "fp32", which is true fp32; "bf16"; on a CPU "int8" (see `calibrate`); on CUDA "tf32" or "fp16".
        tuned: False runs one plain step per layer, without the plugins' passes.
        registry: Where to find layer types, if not among everything installed.
    """

    graph: Graph
    layers: Layers
    blobs: BlobCollection
    """Every blob, as the latest pass left it."""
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
        if target.rounds and (graph.phase == "train" or not tuned):
            raise DeviceError(f"precision {precision} is for the tuned plan, outside the train phase")
        keep_freed_memory()
        arrays = {}
        if weights is not None:
            match = match_weights(graph, read_weights(weights), os.fspath(weights), problems)
            refuse_noise(graph, match, os.fspath(weights), problems)
            problems.raise_any()
            arrays = match.arrays
        passes = [SKIP_IDENTITIES, *registry.passes()] if tuned else []
        setup = Setup(graph, weight_blobs.allocate(graph, arrays, target.device), target, passes)
        self._engine = Engine(setup)
        self._whole = range(len(graph.nodes))
        self.device, self.precision = target.device, precision
        self.blobs = BlobCollection({name: ActivationBlob(self._engine, name) for name in graph.blobs})
        self._use(setup)

    def _use(self, setup: Setup) -> None:
        self._engine.setup, self.graph, self.weights, self.layers = (
            setup,
            setup.graph,
            setup.weights,
            Layers(setup.graph),
        )
        self.params = Named("layer with weights", weight_blobs.by_layer(setup.graph, setup.weights))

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
        history, total = self._engine.history, torch.zeros((), device=self.device)
        for value, weight in self.graph.losses.items():
            if (top := history.kept(value)) is not None:
                total.add_(top.sum(), alpha=weight)
        return total

    @property
    def weight_collection(self) -> BlobCollection:
        """Each weight once, under names such as `conv1[0]`."""
        return BlobCollection({value.name: blob for value, blob in self.weights.items()})

    def forward(self, /, **inputs: Array) -> dict[str, Tensor]:
        """Runs the net on tensors or arrays of any size that its layers allow, and returns the outputs.

        Name every input, or none to run on the `data` of the input blobs. The results are the caller's to keep.
        """
        return self._engine.forward(self._whole, inputs)

    def backward(self, /, **diffs: Array) -> None:
        """Propagates gradients through the latest pass. They replace the blobs' diffs and add to the weights'.

        Name the diffs of any outputs; one left out gets its loss weight, or zero. With none named, those
        written to the output blobs' `diff` are used. As in Caffe, only weights that a loss depends on get a
        gradient, and no input does, unless the prototxt says `force_backward: true`.
        """
        Span(self._engine, self._whole).backward(**diffs)

    def between(self, first: str | int = 0, last: str | int = -1) -> Span:
        """The layers from `first` to `last`, inclusive, to run on their own."""
        start, end = self.layers.index(first), self.layers.index(last)
        if end < start:
            raise ParameterError(f"layer {quote(self.layers[end].name)} comes before {quote(self.layers[start].name)}")
        return Span(self._engine, range(start, end + 1))

    def reshape(self, /, **inputs: Shape) -> None:
        """Empties every blob, and gives each the shape that follows from these shapes of inputs."""
        self._engine.history = History(self.graph, self.device, shapes_for(self.graph, inputs))

    @outside_inference_mode
    def calibrate(self, samples: Samples) -> dict[str, float]:
        """Takes int8's ranges from typical inputs. At any precision, returns each output's error on them.

        That is its largest difference from fp32, as a share of its largest value.
        """
        setup, errors = calibrated(self._engine.setup, samples)
        self._use(setup)
        return errors

    def update(self) -> None:
        """Subtracts each weight's diff from it."""
        if blobs := list(self.weights.values()):
            torch._foreach_sub_([blob.data for blob in blobs], [blob.diff for blob in blobs])

    def clear_diffs(self) -> None:
        """Sets the gradient of every weight to zero."""
        if self.weights:
            torch._foreach_zero_([blob.diff for blob in self.weights.values()])

    def load_weights(
        self,
        source: StrPath | Sequence[StoredLayer],
        *,
        skip: Collection[str] = (),
        fit: bool = False,
        diffs: bool = False,
    ) -> WeightReport:
        """Copies in the layers that match by name, other than those in `skip`; the rest keep their values.

        If a blob has another shape, nothing is changed; with `fit`, what overlaps is copied instead.
        """
        file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        stored = read_weights(source, diffs=diffs) if isinstance(source, str | os.PathLike) else source
        if fit:
            stored = weight_blobs.fitted(stored, self.params)
        problems = Problems()
        match = match_weights(self.graph, stored, file, problems, [skip] if isinstance(skip, str) else skip)
        problems.raise_any()
        for value, array in match.arrays.items():
            self.weights[value].data = array
        for value, array in match.diffs.items():
            self.weights[value].diff = array
        return match.report

    def save_weights(self, path: StrPath, *, diffs: bool = False) -> None:
        """Writes a caffemodel, or HDF5 if the name ends in `.h5`. If that fails, an earlier file stays whole."""
        layers = weight_blobs.for_saving(self.graph, self.weights, diffs=diffs, owners_only=hdf5.is_named_hdf5(path))
        write_weights(path, layers, self.graph.name)

    def share_weights(self, other: Net) -> None:
        """From now on uses the other net's very blobs, in each layer that has a namesake there."""
        if other.device != self.device:
            raise DeviceError(f"a net on {self.device} cannot share the weights of one on {other.device}")
        setup, shared = self._engine.setup, weight_blobs.namesakes(self.graph, other.params)
        self._use(Setup(self.graph, {**self.weights, **shared}, setup.target, setup.passes))

    def module(self) -> torch.nn.Module:
        """A `torch.nn.Module` on the same weights, which autograd and torch's optimisers can work with."""
        setup = self._engine.setup
        return NetModule(
            self.graph, {value: blob.data for value, blob in self.weights.items()}, setup.target, setup.passes
        )

    @contextmanager
    def in_phase(self, phase: str) -> Iterator[None]:
        """Within the block the same layers behave as in another phase, in every thread. Rules are not read again."""
        usual = self._engine.setup
        graph = variant_of(usual.graph, as_phase(phase), self.device)
        target = Target(self.device) if graph.phase == "train" and usual.target.rounds else usual.target
        self._use(Setup(graph, usual.weights, target, usual.passes))
        try:
            yield
        finally:
            carry_state(graph, usual.graph)
            self._use(usual)

    def watch(self, watcher: Watcher, *, by_layer: bool = False) -> AbstractContextManager[None]:
        """Within the block, `forward` in this thread calls `watcher(step, tops)` after each step of the plan.

        With `by_layer` there is a plain step for each layer, autograd follows it, and the watcher may return other
        tops to go on with.
        """
        return watching(self._engine, watcher, by_layer)

    def __repr__(self) -> str:
        layers, inputs, outputs = len(self.graph.nodes), quote_all(self.inputs), quote_all(self.outputs)
        return f"<Net {quote(self.graph.name)}: {layers} layers from [{inputs}] to [{outputs}] on {self.device}>"


@dataclass(frozen=True)
class Span:
    """Consecutive layers of a net, which read and write the net's blobs."""

    _engine: Engine
    positions: range

    def forward(self, /, **inputs: Array) -> dict[str, Tensor]:
        """Runs on the blobs' `data`, edits included, or on arrays for every blob that comes from earlier layers.

        Returns the blobs written here that later layers read, or that are outputs of the net.
        """
        return self._engine.forward(self.positions, inputs)

    def backward(self, /, **diffs: Array) -> None:
        """Goes back through these layers as they last ran, from the blobs' `diff`, edits included, or from `diffs`."""
        graph = self._engine.setup.graph
        if not graph.losses and not graph.force_backward:
            warnings.warn("all gradients are zero: the net has no loss and no force_backward: true", stacklevel=3)
        self._engine.backward(self.positions, diffs)
