"""Looks at a model without allocating or running it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from caffe_core.errors import CaffeError, Place, Problems
from caffe_core.formats.caffemodel import read_weights
from caffe_core.formats.files import StrPath
from caffe_core.formats.message import Message
from caffe_core.net.assemble import assemble
from caffe_core.net.graph import Graph
from caffe_core.net.loading import WeightReport, match_weights, refuse_noise
from caffe_core.registry.registry import Registry


@dataclass(frozen=True)
class Findings:
    problems: tuple[CaffeError, ...]
    """Everything that `Net` would refuse, in the order of the prototxt's lines."""
    graph: Graph | None
    """The layers that are sound, which is all of them if there are no problems."""
    weights: WeightReport | None
    """What the weights file does for those layers, if it could be read."""


def read_graph(
    prototxt: StrPath | Message,
    *,
    phase: str = "test",
    level: int = 0,
    stages: Iterable[str] = (),
    registry: Registry | None = None,
) -> Graph:
    """A net's structure, with no memory for its weights. The arguments and refusals are those of `Net`."""
    problems = Problems()
    graph = assemble(prototxt, problems, phase=phase, level=level, stages=stages, registry=registry)
    problems.raise_any()
    return graph


def check(
    prototxt: StrPath | Message,
    weights: StrPath | None = None,
    *,
    phase: str = "test",
    level: int = 0,
    stages: Iterable[str] = (),
    registry: Registry | None = None,
) -> Findings:
    """Finds every problem in a model at once, and raises none of them. The arguments are those of `Net`."""
    problems, graph, report = Problems(), None, None
    try:
        graph = assemble(prototxt, problems, phase=phase, level=level, stages=stages, registry=registry)
    except CaffeError as error:
        problems = Problems(dict.fromkeys([*problems, *error.problems]))
    in_weights = Problems()
    if weights is not None:
        file = os.fspath(weights)
        with in_weights.at(Place(file)):
            stored = read_weights(file)
            if graph is not None:
                # A faulty layer is not in the graph, and its weights are not thereby spare.
                faulty = {*graph.faulty, *(problem.place.layer for problem in problems)}
                faulty -= {node.name for node in graph.nodes}
                stored = [layer for layer in stored if layer.name not in faulty]
                match = match_weights(graph, stored, file, in_weights)
                refuse_noise(graph, match, file, in_weights)
                report = match.report
    return Findings(tuple(sorted([*problems, *in_weights], key=lambda each: each.place.line or 0)), graph, report)
