"""Runs one graph forward and backward, and keeps its program up to date with the weights."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from caffe_core.net.arithmetic import arithmetic, outside_inference_mode, without_autocast
from caffe_core.net.gradients import GradientFlow
from caffe_core.net.graph import Graph, Value
from caffe_core.net.launch import Launch, launcher
from caffe_core.net.plan import Pass, Target
from caffe_core.net.planner import Planner
from caffe_core.net.program import Program, Watcher
from caffe_core.net.recording import Recorder, Recording, graphed_recorder, recorder
from caffe_core.snapshot import Snapshot


@dataclass(eq=False)
class Run:
    """What one forward pass leaves behind."""

    values: dict[Value, Any]
    weights: Mapping[Value, Tensor] = field(default_factory=dict)
    """As they were during the pass, if it can be replayed."""
    recording: Recording | None = None


@dataclass(frozen=True)
class _Compiled:
    run: Callable[[Sequence[Tensor], Watcher | None], Run]
    ranks: list[int]
    wanted: frozenset[Value]
    snapshot: Snapshot[Value] | None
    """None if autograd records the pass, which then runs on the weights themselves."""


class Runner:
    def __init__(
        self,
        graph: Graph,
        flow: GradientFlow,
        weights: Mapping[Value, Tensor],
        target: Target,
        passes: Sequence[Pass],
        *,
        records: bool,
    ) -> None:
        """With `records`, autograd follows each pass as it runs. Otherwise it follows a replay, if one is needed."""
        self.graph, self.records = graph, records
        self._weights, self._target, self._passes = {value: weights[value] for value in graph.weights}, target, passes
        self._planner = Planner(graph, flow, target)
        self._learning = [value for value in (*graph.inputs.values(), *graph.weights) if value in flow.differentiable]
        self._wanted = frozenset({*graph.outputs.values(), *graph.losses} if passes else self._planner.visible)
        self._compiled: _Compiled | None = None
        self._lock = threading.Lock()

    def forward(self, inputs: Sequence[Tensor], watcher: Watcher | None = None) -> Run:
        """Runs on tensors that are the pass's own to keep."""
        planner, shapes = self._planner, tuple([tensor.shape for tensor in inputs])
        planner.check_shapes(planner.inputs, shapes)
        with arithmetic(self._target), without_autocast(self._target):
            return self._compile(shapes).run(inputs, watcher)

    @outside_inference_mode
    def value(self, run: Run, value: Value) -> Tensor:
        """Any visible value of a pass. One that was not kept is replayed now, and kept from the next pass on."""
        if value not in self._planner.inputs:
            with self._lock:
                self._wanted |= {value}
        if value not in run.values:
            program, known = self._planner.replaying, {**self._weights, **run.weights, **run.values}
            with arithmetic(self._target), without_autocast(self._target), torch.no_grad():
                replayed = program([known[each] for each in program.inputs])
            run.values = {**dict(zip(program.results, replayed, strict=True)), **run.values}
        tensor: Tensor = run.values[value]
        return tensor.detach()

    def backward(self, run: Run, part: Graph, seeds: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
        """From the gradients of some tops of `part`, those of its blobs, inputs and weights, where they have one."""
        with arithmetic(self._target), without_autocast(self._target):
            if run.recording is None:
                replay = recorder(self._planner.replaying, self._learning, self._target)
                run.recording = replay({**self._weights, **run.weights, **run.values}, None)
            return run.recording.gradients(part, seeds)

    def _compile(self, shapes: Sequence[torch.Size]) -> _Compiled:
        ranks = list(map(len, shapes))
        with self._lock:
            last = self._compiled
            snapshot = last.snapshot if last and last.snapshot and last.snapshot.is_current() else None
            if last and last.ranks == ranks and (self.records or (snapshot and last.wanted == self._wanted)):
                return last
            self._compiled = last = None  # frees the packed weights before others are made
            if self.records:
                self._compiled = _Compiled(self._to_record(shapes), ranks, self._wanted, None)
            else:
                written = self._planner.replay.written
                snapshot = snapshot or Snapshot(
                    {key: each for key, each in self._weights.items() if key not in written}
                )
                program = self._planner.inference(shapes, snapshot.tensors, self._weights, self._wanted, self._passes)
                launch = launcher(program, self._target, capture=bool(self._passes))
                declared = [len(self.graph.shapes[value]) for value in self._planner.inputs]
                if self._passes and self._target.device.type == "cpu" and ranks == declared:
                    launch = partial(_by_batch_size, program, cache(partial(self._planner.for_batches, program)))
                self._compiled = _Compiled(partial(_infer, program, launch, snapshot), ranks, self._wanted, snapshot)
            return self._compiled

    def _to_record(self, shapes: Sequence[torch.Size]) -> Callable[[Sequence[Tensor], Watcher | None], Run]:
        program = self._planner.recording(shapes, self._passes)
        if self._passes:
            record = graphed_recorder(program, self._learning, self._weights, self.graph, self._target)
        else:
            record = recorder(program, self._learning, self._target)
        return partial(_record, record, self._planner.inputs, self._weights)


def _by_batch_size(
    program: Program, for_batches: Callable[[], Program], inputs: Sequence[Tensor], watcher: Watcher | None
) -> Sequence[Any]:
    """A watcher is shown whole blobs."""
    if watcher or (inputs and inputs[0].shape[:1] == (1,)):
        return program(inputs, watcher)
    return for_batches()(inputs)


def _infer(
    program: Program, launch: Launch, snapshot: Snapshot[Value], inputs: Sequence[Tensor], watcher: Watcher | None
) -> Run:
    values = zip((*program.inputs, *program.results), (*inputs, *launch(inputs, watcher)), strict=True)
    return Run(dict(values), snapshot.tensors)


def _record(
    record: Recorder,
    values: Sequence[Value],
    weights: Mapping[Value, Tensor],
    inputs: Sequence[Tensor],
    watcher: Watcher | None,
) -> Run:
    recording = record({**weights, **dict(zip(values, inputs, strict=True))}, watcher)
    return Run(dict(recording.tensors), recording=recording)
