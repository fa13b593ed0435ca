"""A forward pass that autograd has followed, and going back through it."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from caffe_core.errors import InputError, quote
from caffe_core.net.cuda import Graphed
from caffe_core.net.graph import Graph, Value
from caffe_core.net.launch import launcher
from caffe_core.net.plan import Target
from caffe_core.net.program import Program, Watcher

T = TypeVar("T")
Gradients = Sequence[Tensor | None]

# A graph keeps the memory of its pass to itself, so a pass with more blobs than this share of the device's is not one.
_SHARE_FOR_A_GRAPH = 1 / 16


@dataclass
class Recording:
    tensors: Mapping[Value, Any]
    """The program's inputs and results."""
    graphs: dict[tuple[Value, ...], Graphed[Gradients]] | None = None
    """If the pass is replayed as a CUDA graph, its backward passes are too, by the values that they start from."""

    def gradients(self, part: Graph, seeds: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
        """From the gradients of some tops of `part`, those of its blobs, inputs and weights, where they have one."""
        tensors = self.tensors
        for value in (*seeds, *part.inputs.values()):
            if value not in tensors:
                raise InputError(f"layers work in place on {quote(value.name)} across an end of the range; move it")
        roots = [value for value in seeds if tensors[value].requires_grad]
        asked = dict.fromkeys([*(first for first, _ in part.blobs.values()), *part.weights])
        wanted = [value for value in asked if tensors[value].requires_grad]
        if not roots or not wanted:
            return {}
        differentiate: Callable[[Sequence[Tensor]], Gradients] = partial(
            _differentiate, [tensors[value] for value in roots], [tensors[value] for value in wanted]
        )
        inner = {value: tensors[value] for value in part.inputs.values() if tensors[value].grad_fn}
        if self.graphs is not None and not inner:
            if (key := (*roots, *wanted)) not in self.graphs:
                self.graphs[key] = Graphed(differentiate, seeds[roots[0]].device, _as_it_is)
            differentiate = self.graphs[key]
        with _stopping_at(inner) as arrived:
            found = differentiate([seeds[value] for value in roots])
        return {value: each for value, each in zip(wanted, found, strict=True) if each is not None} | arrived


Recorder = Callable[[Mapping[Value, Any], Watcher | None], Recording]
"""Takes at least a program's inputs."""


def recorder(program: Program, learning: Collection[Value], target: Target) -> Recorder:
    """Runs a program under autograd, which tracks those of its inputs that are `learning`."""
    launch = launcher(program, target, capture=False)

    def record(known: Mapping[Value, Any], watcher: Watcher | None) -> Recording:
        with torch.enable_grad():
            given = {**known, **{value: known[value].detach().requires_grad_() for value in learning}}
            results = launch([given[value] for value in program.inputs], watcher)
        return Recording(given | dict(zip(program.results, results, strict=True)))

    return record


def graphed_recorder(
    program: Program, learning: Collection[Value], weights: Mapping[Value, Tensor], graph: Graph, target: Target
) -> Recorder:
    """Likewise, but on a GPU only the data layers of a small net are run, and the rest is replayed as a CUDA graph.

    Its tensors are then those of every pass at that size, so each holds good only until the thread's next.
    """
    stepwise = recorder(program, learning, target)
    sources = [step for step in program.steps if step.nodes and not step.inputs]
    body = [step for step in program.steps if step not in sources]
    layers = [node.layer for step in body for node in step.nodes]
    if (
        target.device.type != "cuda"
        or (graph.force_backward and sources)
        or not layers
        or any(layer.data_dependent or (layer.stateful and not layer.state_is_in_weights) for layer in layers)
    ):
        return stepwise
    fed = [*graph.inputs.values(), *(top for step in sources for top in step.outputs)]
    read = Program(sources, graph.inputs.values(), fed, {})
    record = recorder(Program(body, [*fed, *weights], program.results, {}), learning, target)

    def from_batch(batch: Sequence[Tensor]) -> Recording:
        known = {**weights, **dict(zip(fed, batch, strict=True))}
        if not torch.cuda.is_current_stream_capturing():
            return record(known, None)
        # Saved this way, a weight may be updated between replays without autograd objecting.
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, _as_it_is):
            return Recording(record(known, None).tensors, graphs={})

    graphed = Graphed(from_batch, target.device, _as_it_is)
    growth = sum(map(math.prod, graph.shapes.values())) / max(1, sum(math.prod(graph.shapes[each]) for each in fed))
    largest_batch = _SHARE_FOR_A_GRAPH * torch.cuda.get_device_properties(target.device).total_memory / max(growth, 1)

    def run(known: Mapping[Value, Any], watcher: Watcher | None) -> Recording:
        if watcher:
            return stepwise(known, watcher)
        batch = read([known[value] for value in read.inputs])
        if sum(tensor.nbytes for tensor in batch) > largest_batch:
            return from_batch(batch)
        # A weight moves when it is written while another net holds a snapshot of it.
        return graphed(batch, (threading.get_ident(), *map(Tensor.data_ptr, weights.values())))

    return run


def _as_it_is(result: T) -> T:
    return result


def _differentiate(roots: Sequence[Tensor], wanted: Sequence[Tensor], seeds: Sequence[Tensor]) -> Gradients:
    try:
        return torch.autograd.grad(roots, wanted, seeds, retain_graph=True, allow_unused=True)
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
            hooks.enter_context(tensor.register_hook(partial(stop, value)))
        yield arrived
