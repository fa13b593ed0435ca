"""Runs one graph forward and backward, and keeps its program up to date with the weights."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from caffe_core.errors import InputError, quote
from caffe_core.net.arithmetic import arithmetic, outside_inference_mode
from caffe_core.net.gradients import GradientFlow
from caffe_core.net.graph import Graph, Value
from caffe_core.net.launch import Launch, launcher
from caffe_core.net.plan import Pass, Target
from caffe_core.net.planner import Planner
from caffe_core.net.program import Program, Watcher
from caffe_core.net.snapshot import Snapshot


@dataclass(eq=False)
class Run:
    """What one forward pass leaves behind."""

    values: dict[Value, Any]
    weights: Mapping[Value, Tensor] = field(default_factory=dict)
    """As they were during the pass, if it can be replayed."""
    recorded: dict[Value, Tensor] | None = None
    """The values and weights as autograd recorded them."""


@dataclass(frozen=True)
class _Compiled:
    program: Program
    launch: Launch
    ranks: list[int]
    wanted: frozenset[Value]
    snapshot: Snapshot | None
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
        planner, shapes = self._planner, tuple(tensor.shape for tensor in inputs)
        planner.check_shapes(planner.inputs, shapes)
        with arithmetic(self._target):
            compiled = self._compile(shapes)
            run = Run(dict(zip(planner.inputs, inputs, strict=True)))
            if compiled.snapshot is None:
                run.recorded = self._record(compiled.program, compiled.launch, {**run.values, **self._weights}, watcher)
                run.values.update((value, run.recorded[value]) for value in compiled.program.results)
            else:
                run.weights = compiled.snapshot.tensors
                run.values.update(zip(compiled.program.results, compiled.launch(inputs, watcher), strict=True))
        return run

    @outside_inference_mode
    def value(self, run: Run, value: Value) -> Tensor:
        """Any visible value of a pass. One that was not kept is replayed now, and kept from the next pass on."""
        if value not in self._planner.inputs:
            with self._lock:
                self._wanted |= {value}
        if value not in run.values:
            program, known = self._planner.replaying, {**self._weights, **run.weights, **run.values}
            with arithmetic(self._target), torch.no_grad():
                replayed = program([known[each] for each in program.inputs])
            run.values = {**dict(zip(program.results, replayed, strict=True)), **run.values}
        tensor: Tensor = run.values[value]
        return tensor.detach()

    def backward(self, run: Run, part: Graph, seeds: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
        """From the gradients of some tops of `part`, those of its blobs, inputs and weights, where they have one."""
        with arithmetic(self._target):
            if run.recorded is None:
                program = self._planner.replaying
                run.recorded = self._record(program, program, {**self._weights, **run.weights, **run.values})
            recorded = run.recorded
            for value in (*seeds, *part.inputs.values()):
                if value not in recorded:
                    raise InputError(f"layers work in place on {quote(value.name)} across an end of the range; move it")
            roots = [value for value in seeds if recorded[value].requires_grad]
            asked = dict.fromkeys([*(first for first, _ in part.blobs.values()), *part.weights])
            wanted = [value for value in asked if recorded[value].requires_grad]
            if not roots or not wanted:
                return {}
            with _stopping_at({value: recorded[value] for value in part.inputs.values()}) as arrived:
                found = _gradients(
                    [recorded[value] for value in roots], [recorded[value] for value in wanted], map(seeds.get, roots)
                )
        return {value: each for value, each in zip(wanted, found, strict=True) if each is not None} | arrived

    def _record(
        self, program: Program, launch: Launch, known: Mapping[Value, Any], watcher: Watcher | None = None
    ) -> dict[Value, Tensor]:
        with torch.enable_grad():
            given = {**known, **{value: known[value].detach().requires_grad_() for value in self._learning}}
            results = launch([given[value] for value in program.inputs], watcher)
        return given | dict(zip(program.results, results, strict=True))

    def _compile(self, shapes: Sequence[torch.Size]) -> _Compiled:
        ranks, planner = list(map(len, shapes)), self._planner
        with self._lock:
            last = self._compiled
            snapshot = last.snapshot if last and last.snapshot and last.snapshot.is_current() else None
            if last and last.ranks == ranks and (self.records or (snapshot and last.wanted == self._wanted)):
                return last
            self._compiled = last = None  # frees the packed weights before others are made
            if self.records:
                program = planner.recording(shapes, self._passes)
            else:
                steady = {
                    value: weight for value, weight in self._weights.items() if value not in planner.replay.written
                }
                snapshot = snapshot or Snapshot(steady)
                program = planner.inference(shapes, snapshot.tensors, self._weights, self._wanted, self._passes)
            launch = launcher(program, self._target, capture=bool(self._passes) and not self.records)
            self._compiled = _Compiled(program, launch, ranks, self._wanted, snapshot)
            return self._compiled


def _gradients(roots: list[Tensor], wanted: list[Tensor], seeds: Any) -> Sequence[Tensor | None]:
    try:
        return torch.autograd.grad(roots, wanted, list(seeds), retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
        raise InputError("weights were changed after forward; call forward again before backward") from error


@contextmanager
def _stopping_at(tensors: Mapping[Value, Tensor]) -> Iterator[dict[Value, Tensor]]:
    """Notes the gradients that reach these tensors, and passes none on to the layers that made them."""
    arrived: dict[Value, Tensor] = {}

    def stop(value: Value, gradient: Tensor | None) -> Tensor | None:
        return None if gradient is None else torch.zeros_like(arrived.setdefault(value, gradient))

    with ExitStack() as hooks:
        for value, tensor in tensors.items():
            if tensor.grad_fn:
                hooks.enter_context(tensor.register_hook(partial(stop, value)))
        yield arrived
