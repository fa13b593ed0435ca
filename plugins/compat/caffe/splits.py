"""The Split layers that Caffe adds wherever a top is used twice.

The core needs none. But pycaffe lists them, and each of their tops has the diff of one branch alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import caffe_core
from caffe_core import Entry, LayerDefinition, Message, Phase, Problems, Quoted, State, StrPath

Port = tuple[int, int]
"""A layer's position, and the index of one of its tops or bottoms."""


class SplitNet(caffe_core.Net):
    """A core net with those layers."""

    def __init__(
        self, prototxt: StrPath | Message, *, phase: Phase, level: int, stages: Iterable[str], **options: Any
    ) -> None:
        net = prototxt if isinstance(prototxt, Message) else caffe_core.read_prototxt(prototxt)
        state = State(phase, level, [stages] if isinstance(stages, str) else list(stages))
        super().__init__(_with_splits(net, state), phase=phase, level=level, stages=state.stages, **options)


def _with_splits(net: Message, state: State) -> Message:
    """A faulty net is left as it is, for the core to report all that is wrong with it."""
    net, problems = caffe_core.upgrade_net(net), Problems()
    layers = caffe_core.filter_layers(caffe_core.read_definition(net, problems), state, problems)
    if problems or not layers:
        return net
    entries = (Entry("layer", layer, layer.line or 0) for layer in _split(layers))
    return net.holding([*net.without({"layer"}).entries, *entries])


def _split(layers: Sequence[LayerDefinition]) -> Iterator[Message]:
    readers, branch_for = _readers(layers), dict[Port, str]()
    for position, layer in enumerate(layers):
        fields, splits = layer.fields, []
        bottoms = [branch_for.get((position, index), name) for index, name in enumerate(fields.bottom)]
        loss_weights = list(fields.loss_weight)
        for index, top in enumerate(fields.top):
            # A loss weight counts as a reader, and moves to the first branch.
            ports, moved = readers[position, index], list(filter(None, loss_weights[index : index + 1]))
            if len(moved) + len(ports) > 1 and not any(top in layers[reader].fields.top for reader, _ in ports):
                name = f"{top}_{fields.name}_{index}_split"
                branches = [f"{name}_{branch}" for branch in range(len(moved) + len(ports))]
                branch_for.update(zip(ports, branches[len(moved) :], strict=True))
                loss_weights[index : index + len(moved)] = [0.0] * len(moved)
                split = _changed(layer.message.holding(()), name=[name], type=["Split"], bottom=[top], top=branches)
                splits.append(_changed(split, loss_weight=moved + [0.0] * len(ports)) if moved else split)
        is_rewired = bottoms != fields.bottom or loss_weights != fields.loss_weight
        yield _changed(layer.message, bottom=bottoms, loss_weight=loss_weights) if is_rewired else layer.message
        yield from splits


def _readers(layers: Sequence[LayerDefinition]) -> dict[Port, list[Port]]:
    """For each top, the bottoms that read it."""
    writers: dict[str, Port] = {}
    readers: dict[Port, list[Port]] = defaultdict(list)
    for position, layer in enumerate(layers):
        for index, name in enumerate(layer.fields.bottom):
            if name in writers:
                readers[writers[name]].append((position, index))
        writers.update((name, (position, index)) for index, name in enumerate(layer.fields.top))
    return readers


def _changed(layer: Message, **fields: Sequence[str] | Sequence[float]) -> Message:
    entries = (
        Entry(name, Quoted(value) if isinstance(value, str) else repr(value), layer.line or 0)
        for name, values in fields.items()
        for value in values
    )
    return layer.holding([*layer.without(fields).entries, *entries])
