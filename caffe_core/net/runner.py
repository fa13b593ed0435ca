"""Runs passes forward and backward, and keeps the program up to date with the weights."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from caffe_core.errors import InputError
from caffe_core.net.arithmetic import arithmetic, outside_inference_mode
from caffe_core.net.graph import Graph, Value
from caffe_core.net.launch import Launch, launcher
from caffe_core.net.plan import Pass, Target
from caffe_core.net.planner import Planner
from caffe_core.net.program import Program, Watcher
from caffe_core.net.snapshot import Snapshot


@dataclass
class Run:
    """What one forward pass leaves behind. With no values, it stands for the time before the first."""

    values: dict[Value, Any] = field(default_factory=dict)
    weights: Mapping[Value, Tensor] = field(default_factory=dict)
    """As they were during the pass."""
    recorded: dict[Value, Tensor] | None = None
    """The values and weights as autograd recorded them."""
    gradients: dict[Value, Tensor] = field(default_factory=dict)
    data: dict[str, Tensor] = field(default_factory=dict)
    """The copies of blobs that the user has been given, and may have edited."""
    diffs: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class _Compiled:
    program: Program
    launch: Launch
    ranks: list[int]
    wanted: frozenset[Value]
    snapshot: Snapshot | None


class Runner:
    def __init__(self, graph: Graph, weights: Mapping[Value, Tensor], target: Target, passes: Sequence[Pass]) -> None:
        self.graph, self.target, self.latest = graph, target, Run()
        self._weights, self._passes = weights, passes
        self._planner = Planner(graph, target)
        self._wanted = frozenset({*graph.outputs.values(), *graph.losses} if passes else self._planner.visible)
        self._compiled: _Compiled | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy makes its own plan, and starts with no latest pass."""
        return Runner, (self.graph, self._weights, self.target, self._passes)

    def forward(self, inputs: Sequence[Tensor], watcher: Watcher | None = None) -> Run:
        """Runs on tensors that are the pass's own to keep."""
        planner, shapes = self._planner, tuple(tensor.shape for tensor in inputs)
        planner.check_shapes(planner.inputs, shapes)
        with arithmetic(self.target):
            compiled = self._compile(shapes)
            run = Run(dict(zip(planner.inputs, inputs, strict=True)))
            if compiled.snapshot is None:
                self.latest.recorded = None  # frees the last pass's graph before another is built
                run.recorded = self._record(compiled.program, compiled.launch, {**run.values, **self._weights}, watcher)
                run.values.update((value, run.recorded[value]) for value in compiled.program.results)
            else:
                run.weights = compiled.snapshot.tensors
                run.values.update(zip(compiled.program.results, compiled.launch(inputs, watcher), strict=True))
        self.latest = run
        return run

    @outside_inference_mode
    def value(self, run: Run, value: Value) -> Tensor:
        """Any visible value of a pass. One that was not kept is replayed now, and kept from the next pass on."""
        with self._lock:
            self._wanted |= {value}
        if value not in run.values:
            program, known = self._planner.replaying, {**self._weights, **run.weights, **run.values}
            with arithmetic(self.target), torch.no_grad():
                replayed = program([known[each] for each in program.inputs])
            run.values = {**dict(zip(program.results, replayed, strict=True)), **run.values}
        tensor: Tensor = run.values[value]
        return tensor.detach()

    def backward(self, run: Run, seeds: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
        """The gradient of each weight and visible value that has one, given those of some values."""
        with arithmetic(self.target):
            if run.recorded is None:
                program = self._planner.replaying
                run.recorded = self._record(program, program, {**self._weights, **run.weights, **run.values})
            recorded = {value: tensor for value, tensor in run.recorded.items() if tensor.requires_grad}
            roots = [value for value in seeds if value in recorded]
            if not roots:
                return dict(seeds)
            try:
                found = torch.autograd.grad(
                    [recorded[value] for value in roots],
                    list(recorded.values()),
                    [seeds[value] for value in roots],
                    retain_graph=True,
                    allow_unused=True,
                )
            except RuntimeError as error:
                if "modified by an inplace operation" not in str(error):
                    raise
                raise InputError("weights were changed after forward; call forward again before backward") from error
        return {**seeds, **{value: each for value, each in zip(recorded, found, strict=True) if each is not None}}

    def _record(
        self, program: Program, launch: Launch, known: Mapping[Value, Any], watcher: Watcher | None = None
    ) -> dict[Value, Tensor]:
        differentiable = self._planner.flow.differentiable
        with torch.enable_grad():
            leaves = {
                value: known[value].detach().requires_grad_() for value in self._weights if value in differentiable
            }
            results = launch([leaves.get(value, known[value]) for value in program.inputs], watcher)
        return {**leaves, **dict(zip(program.results, results, strict=True))}

    def _compile(self, shapes: Sequence[torch.Size]) -> _Compiled:
        ranks = list(map(len, shapes))
        with self._lock:
            compiled = self._compiled
            if compiled and compiled.ranks == ranks and compiled.snapshot is None:
                return compiled
            snapshot = compiled.snapshot if compiled and compiled.snapshot and compiled.snapshot.is_current() else None
            if compiled and snapshot and compiled.ranks == ranks and compiled.wanted == self._wanted:
                return compiled
            self._compiled = compiled = None  # frees the packed weights before others are made
            if self.graph.phase == "train":
                program = self._planner.recording(shapes, self._passes)
            else:
                written = self._planner.replay.written
                snapshot = snapshot or Snapshot({v: w for v, w in self._weights.items() if v not in written})
                program = self._planner.inference(shapes, snapshot.tensors, self._weights, self._wanted, self._passes)
            repeats = snapshot is not None and bool(self._passes)
            self._compiled = _Compiled(program, launcher(program, self.target, repeats), ranks, self._wanted, snapshot)
            return self._compiled
