"""A net's moving parts: passes over any span of its layers, and the blobs that they leave."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from caffe_core.blob import Array, Blob, as_tensor
from caffe_core.errors import InputError, quote, quote_all
from caffe_core.names import refuse_unknown
from caffe_core.net.arithmetic import outside_inference_mode
from caffe_core.net.gradients import GradientFlow, gradient_flow
from caffe_core.net.graph import Graph, Value
from caffe_core.net.history import Entry, History, own_copy
from caffe_core.net.launch import copy_to
from caffe_core.net.plan import Pass, Target
from caffe_core.net.replay import Replay
from caffe_core.net.runner import Runner
from caffe_core.net.spans import live_at, part_of
from caffe_core.net.watchers import current_watcher

REMEMBERED_SPANS = 16


class Setup:
    """A graph on some weights, with a runner for each span that is asked for."""

    def __init__(self, graph: Graph, weights: Mapping[Value, Blob], target: Target, passes: Sequence[Pass]) -> None:
        self.graph, self.weights, self.target, self.passes = graph, weights, target, passes
        written = Replay(graph).written
        # What layers write to is taken as a user would take it, so that other nets on these weights see the writes.
        tensors = {value: blob.data if value in written else blob._data() for value, blob in weights.items()}
        self.runner = lru_cache(REMEMBERED_SPANS)(
            partial(_runner, graph, gradient_flow(graph), tensors, target, passes)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy makes its own plans."""
        return Setup, (self.graph, self.weights, self.target, self.passes)


def _runner(
    graph: Graph,
    flow: GradientFlow,
    weights: Mapping[Value, Tensor],
    target: Target,
    passes: Sequence[Pass],
    span: range,
    by_layer: bool,
) -> Runner:
    records = by_layer or graph.phase == "train"
    return Runner(part_of(graph, span), flow, weights, target, () if by_layer else passes, records=records)


class Engine:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.history = History(setup.graph, setup.target.device, setup.graph.shapes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with empty blobs."""
        return Engine, (self.setup,)

    @outside_inference_mode
    def forward(self, span: range, inputs: Mapping[str, Array]) -> dict[str, Tensor]:
        watcher, by_layer = current_watcher(self)
        runner, before, device = self.setup.runner(span, by_layer), self.history, self.setup.target.device
        part = runner.graph
        if inputs and inputs.keys() != part.inputs.keys():
            refuse_unknown(inputs, part.inputs, "input")
            raise InputError(f"no array was given for input {quote_all(sorted(part.inputs.keys() - inputs.keys()))}")
        held = {} if inputs else {name: before.data(name) for name in part.inputs}
        tensors = [
            copy_to(held[name] if held else as_tensor(inputs[name], f"input {quote(name)}"), device)
            for name in part.inputs
        ]
        if runner.records and len(span) == len(before.graph.nodes):
            # Lets go of what autograd saved of the last pass, before it saves as much again.
            self.history = before = History(before.graph, device, before.shapes, given_data=held)
        run = runner.forward(tensors, watcher)
        history = before.after(Entry(span, runner, run))
        for name in part.inputs:
            history.given_data.pop(name, None)
            # A tensor that the user fills before each pass stays the blob's, unless a layer overwrites the blob.
            if held and part.blobs[name][0] is part.blobs[name][1]:
                history.given_data[name] = held[name]
        self.history = history
        return {name: own_copy(run.values[value]) for name, value in part.outputs.items()}

    @outside_inference_mode
    def backward(self, span: range, diffs: Mapping[str, Array]) -> None:
        history, setup = self.history, self.setup
        pieces = list(history.pieces(span))
        part = part_of(setup.graph, span)
        live = part.outputs if part is setup.graph else live_at(setup.graph, span.stop)
        gradients = self._seeds(history, part, live, diffs)
        for piece, runner, run in pieces:
            stretch = part if piece == span else part_of(setup.graph, piece)
            written = {top for node in stretch.nodes for top in node.tops}
            seeds = {value: gradient for value, gradient in gradients.items() if value in written}
            for value, gradient in runner.backward(run, stretch, seeds).items():
                is_total = value in written or value not in gradients
                gradients[value] = gradient if is_total else gradients[value] + gradient
        if learning := [value for value in part.weights if value in gradients]:
            torch._foreach_add_([setup.weights[value].diff for value in learning], [*map(gradients.pop, learning)])
        for name, (first, _) in part.blobs.items():
            history.given_diffs.pop(name, None)
            history.gradients.pop(name, None)
            if first in gradients:
                history.gradients[name] = gradients[first]

    def _seeds(
        self, history: History, part: Graph, live: Mapping[str, Value], diffs: Mapping[str, Array]
    ) -> dict[Value, Tensor]:
        """The gradients that a backward pass starts from: the loss weights, and the diffs of what is `live`."""
        refuse_unknown(diffs, live, "output")
        losses = ((value, history.kept(value), weight) for value, weight in part.losses.items())
        seeds = {value: torch.full_like(top, weight) for value, top, weight in losses if top is not None}
        # Within a net, the gradient that an earlier call brought this far carries on.
        arrived = {} if part is self.setup.graph else history.gradients
        for name, diff in (diffs or {**arrived, **history.given_diffs}).items():
            if value := live.get(name):
                seeds[value] = copy_to(as_tensor(diff, f"the diff of {quote(name)}"), history.device)
                top = history.kept(value)
                given, needed = tuple(seeds[value].shape), tuple((history.data(name) if top is None else top).shape)
                if given != needed:
                    raise InputError(f"output {quote(name)} has shape {needed}, but its diff has shape {given}")
        return seeds


class ActivationBlob(Blob):
    """A blob of `net.blobs`, as the latest pass left it."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._engine, self._name = engine, name

    def _data(self) -> Tensor:
        return self._engine.history.data(self._name)

    def _diff(self) -> Tensor:
        return self._engine.history.diff(self._name)
