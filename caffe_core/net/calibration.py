"""What the user's samples say about running a net at a lower precision."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from caffe_core.blob import Array, Blob
from caffe_core.errors import InputError, NotFiniteError, quote, quote_all
from caffe_core.input import Fed
from caffe_core.net.engine import Engine, Setup
from caffe_core.net.graph import Graph, Value
from caffe_core.net.plan import Pass, Step, Target
from caffe_core.net.program import Watcher
from caffe_core.net.variants import variant_of
from caffe_core.net.watchers import watching

Samples = Array | Mapping[str, Array] | Iterable[Array | Mapping[str, Array]]
"""One batch or several. A batch is an array for the net's one input, or a mapping from the inputs' names."""

Batch = Mapping[str, Array]


def calibrated(setup: Setup, samples: Samples) -> tuple[Setup, dict[str, float]]:
    """The setup with every value's range on the samples, and each output's error there against fp32."""
    batches = _as_batches(setup.graph, samples)
    ranges: dict[Value, tuple[float, float]] = {}

    def note(step: Step, tops: Sequence[Tensor]) -> None:
        (node,) = step.nodes
        for value, top in zip(node.tops, tops, strict=True):
            ends = [*ranges.get(value, ()), *(map(float, top.aminmax()) if top.numel() else [0.0])]
            if not all(map(math.isfinite, ends)):
                raise NotFiniteError(f"on the samples, top {quote(value.name)} holds NaN or infinity")
            ranges[value] = min(ends), max(ends)
        if isinstance(node.layer, Fed):
            ranges.update(zip(node.bottoms, map(ranges.__getitem__, node.tops), strict=True))

    exact = _trial(setup, Target(setup.target.device), (), batches, note)
    target = replace(setup.target, ranges=ranges)
    rounded = _trial(setup, target, setup.passes, batches, lambda step, tops: None)
    errors = {name: _error(rounded[name], exact[name]) for name in setup.graph.outputs}
    return Setup(setup.graph, setup.weights, target, setup.passes), errors


def _as_batches(graph: Graph, samples: Samples) -> list[Batch]:
    is_one = isinstance(samples, Tensor | np.ndarray | Mapping)
    batches: list[Any] = list(samples) if isinstance(samples, Iterable) and not is_one else [samples]
    if not batches:
        raise InputError("there are no samples")
    if len(graph.inputs) != 1 and not all(isinstance(batch, Mapping) for batch in batches):
        raise InputError(f"each batch of samples must be a mapping with the keys {quote_all(graph.inputs)}")
    return [batch if isinstance(batch, Mapping) else dict.fromkeys(graph.inputs, batch) for batch in batches]


def _trial(
    setup: Setup, target: Target, passes: Sequence[Pass], batches: Sequence[Batch], watcher: Watcher
) -> dict[str, list[Tensor]]:
    """Each output for each batch, from a copy of the net, so that the samples move none of its state."""
    graph = variant_of(setup.graph, setup.graph.phase, target.device)
    weights = {
        value: blob if graph.weights[value].learned else Blob(blob.data) for value, blob in setup.weights.items()
    }
    engine = Engine(Setup(graph, weights, target, passes))
    with watching(engine, watcher, by_layer=False):
        results = [engine.forward(range(len(graph.nodes)), batch) for batch in batches]
    return {name: [result[name] for result in results] for name in graph.outputs}


def _error(found: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    """The largest difference as a share of the largest value. Infinite if a shape that depends on the data differs."""
    if any(ours.shape != theirs.shape for ours, theirs in zip(found, exact, strict=True)):
        return math.inf
    pairs = [(ours, theirs) for ours, theirs in zip(found, exact, strict=True) if theirs.numel()]
    difference = max((float((ours - theirs).abs().nan_to_num(math.inf).max()) for ours, theirs in pairs), default=0)
    return difference / (max((float(theirs.abs().max()) for _, theirs in pairs), default=0) or 1)
