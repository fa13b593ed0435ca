"""Statistics, finding a NaN, keeping the best results and cancelling: each a watcher of `Net.watch`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

import torch
from torch import Tensor

from caffe_core.errors import CancelledError, NotFiniteError, ParameterError, quote
from caffe_core.net.graph import Node
from caffe_core.net.net import Net
from caffe_core.net.plan import Step

Kind = Literal["data", "diff", "weight"]
Visitor = Callable[[Node, str, Kind, Tensor], object]
DiffHook = Callable[[Tensor], object]


@dataclass(frozen=True)
class Statistics:
    """Of one top of a layer, its gradient, or one of the layer's weights."""

    layer: str
    blob: str
    kind: Kind
    min: float
    max: float
    mean: float
    mean_magnitude: float
    """What Caffe's `debug_info` prints."""


class Event(Protocol):
    def is_set(self) -> bool: ...


@contextmanager
def statistics(net: Net) -> Iterator[list[Statistics]]:
    """Gathers statistics in the order of the passes in the block: weights and tops going forward, diffs going back."""
    gathered: list[Statistics] = []

    def visit(node: Node, blob: str, kind: Kind, values: Tensor) -> None:
        if values.numel():
            figures = torch.stack([values.min(), values.max(), values.mean(), values.abs().mean()])
            gathered.append(Statistics(node.name, blob, kind, *figures.tolist()))

    with _visiting(net, visit):
        yield gathered


def finite(net: Net) -> AbstractContextManager[None]:
    """In the block, a pass stops with a `NotFiniteError` at the first layer and blob with a NaN or an infinity."""

    def visit(node: Node, blob: str, kind: Kind, values: Tensor) -> None:
        if not values.isfinite().all():
            what = {"data": "top", "diff": "the diff of top", "weight": "weight"}[kind]
            raise NotFiniteError(
                f"{what} {quote(blob)} holds {'NaN' if values.isnan().any() else 'infinity'}", node.place
            )

    return _visiting(net, visit)


def best_results(
    net: Net, layer: str | int, count: int = 5, *, by_channel: bool = True
) -> AbstractContextManager[None]:
    """In the block, a layer's tops keep only each item's `count` best channels, by their sums, or largest values."""
    position = net.layers.index(layer)
    if count < 1:
        raise ParameterError(f"count must be at least 1, not {count}")

    def masked(top: Tensor) -> Tensor:
        items: Tensor = torch.atleast_2d(top).unsqueeze(-1)
        groups = items.flatten(2) if by_channel else items.flatten(1).unsqueeze(-1)
        scores = groups.detach().sum(2)
        best = torch.zeros_like(scores, dtype=torch.bool).scatter_(
            1, scores.topk(min(count, scores.shape[1])).indices, True
        )
        return groups.where(best.unsqueeze(-1), 0).reshape(top.shape)

    def watcher(step: Step, tops: Sequence[Tensor]) -> Sequence[Tensor] | None:
        return list(map(masked, tops)) if step.nodes[0] is net.layers[position] else None

    return net.watch(watcher, by_layer=True)


@contextmanager
def cancellable(net: Net, event: Event) -> Iterator[None]:
    """In the block, a pass stops between steps with a `CancelledError` once another thread sets the event."""

    def look(node: Node, *_: object) -> None:
        if event.is_set():
            raise CancelledError("the pass was cancelled", node.place)

    def watcher(step: Step, tops: Sequence[Tensor]) -> None:
        look(step.nodes[-1])
        for top in tops:
            on_diff(top, partial(look, step.nodes[-1]))

    with _diff_hooks() as on_diff, net.watch(watcher):
        yield


@contextmanager
def _visiting(net: Net, visit: Visitor) -> Iterator[None]:
    def watcher(step: Step, tops: Sequence[Tensor]) -> None:
        (node,) = step.nodes
        for use in node.weights:
            visit(node, use.value.name, "weight", net.weights[use.value].data)
        for value, top in zip(node.tops, tops, strict=True):
            visit(node, value.name, "data", top.detach())
            on_diff(top, partial(visit, node, value.name, "diff"))

    with _diff_hooks() as on_diff, net.watch(watcher, by_layer=True):
        yield


@contextmanager
def _diff_hooks() -> Iterator[Callable[[Tensor, DiffHook], None]]:
    """Gives a way to hook a top's gradient. A pass may go backward after the block, when the hooks must be idle."""
    active = True

    def call(hook: DiffHook, diff: Tensor | None) -> None:
        if active and diff is not None:
            hook(diff)

    def register(top: Tensor, hook: DiffHook) -> None:
        if top.requires_grad:
            top.register_hook(partial(call, hook))

    try:
        yield register
    finally:
        active = False
