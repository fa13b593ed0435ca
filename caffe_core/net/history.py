"""What the latest passes left in a net's blobs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from caffe_core.errors import InputError, quote
from caffe_core.net.graph import Graph, Value
from caffe_core.net.runner import Run, Runner
from caffe_core.shapes import Shape


def own_copy(tensor: Tensor) -> Tensor:
    """A contiguous fp32 copy. Inside a pass, tensors may share memory, and have any layout or precision."""
    return (tensor.detach() if tensor.requires_grad else tensor).float().clone(memory_format=torch.contiguous_format)


class Entry(NamedTuple):
    """A forward pass over a span of layers."""

    span: range
    runner: Runner
    run: Run


@dataclass
class History:
    """A blob is copied out of its pass when it is first asked for, so a pass pays only for those that are read."""

    graph: Graph
    device: torch.device
    shapes: Mapping[Value, Shape]
    """Those of the blobs that no pass has written."""
    entries: tuple[Entry, ...] = ()
    """Newest first."""
    gradients: dict[str, Tensor] = field(default_factory=dict)
    given_data: dict[str, Tensor] = field(default_factory=dict)
    """The copies that the user has been given, and may have edited."""
    given_diffs: dict[str, Tensor] = field(default_factory=dict)

    def after(self, entry: Entry) -> History:
        """The history once another pass has overwritten its blobs. This one is left whole, for other threads."""
        span, part = entry.span, entry.runner.graph
        if len(span) == len(self.graph.nodes):
            return History(self.graph, self.device, self.shapes, (entry,))
        written = {top.name for node in part.nodes for top in node.tops}
        older = [old for old in self.entries if old.span.start < span.start or old.span.stop > span.stop]
        kept = (self.gradients, self.given_data, self.given_diffs)
        untouched = ({name: each[name] for name in each.keys() - written} for each in kept)
        return History(self.graph, self.device, self.shapes, (entry, *older), *untouched)

    def data(self, name: str) -> Tensor:
        if name not in self.given_data:
            self.given_data.setdefault(name, own_copy(self._value(name)))
        return self.given_data[name]

    def diff(self, name: str) -> Tensor:
        """Until a backward pass reaches it, a blob's diff is its loss weight, or zero."""
        if name not in self.given_diffs:
            if name in self.gradients:
                diff = own_copy(self.gradients[name])
            else:
                diff = own_copy(self._value(name)).fill_(self.graph.losses.get(self.graph.blobs[name][1], 0.0))
            self.given_diffs.setdefault(name, diff)
        return self.given_diffs[name]

    def kept(self, value: Value) -> Tensor | None:
        """A loss or an output, from the latest pass that computed it."""
        return next((run.values[value].detach() for _, _, run in self.entries if value in run.values), None)

    def pieces(self, span: range) -> Iterator[Entry]:
        """The span cut into stretches whose layers last ran in one pass, from its end back to its start."""
        if self.entries and self.entries[0].span == span:
            yield self.entries[0]
            return
        for entry, stretch in groupby(reversed(span), self._latest_over):
            positions = list(stretch)
            yield entry._replace(span=range(positions[-1], positions[0] + 1))

    def _latest_over(self, position: int) -> Entry:
        for entry in self.entries:
            if position in entry.span:
                return entry
        raise InputError(f"layer {quote(self.graph.nodes[position].name)} has not run yet; call forward first")

    def _value(self, name: str) -> Tensor:
        for _, runner, run in self.entries:
            if name in runner.graph.blobs:
                return runner.value(run, runner.graph.blobs[name][1])
        last = self.graph.blobs[name][1]
        return torch.zeros(self.shapes.get(last, self.graph.shapes[last]), device=self.device)
