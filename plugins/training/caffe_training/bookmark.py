"""What a run carries from step to step besides weights and history: layers' states and torch's generators."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from caffe_core import FileError, Layer, Net, Params, quote

State = dict[str, Tensor | int | float]

_COUNT_OF_MEMBERS = slice(-12, -10)  # in the record that ends a zip archive


@dataclass(frozen=True)
class Bookmark:
    """States by owner: `random`, or `net/occurrence/layer`, where the train net is number 0."""

    states: dict[str, State]

    @classmethod
    def of(cls, nets: Sequence[Net]) -> Self:
        states = {key: layer.get_state() for key, layer in _stateful_layers(nets)}
        return cls({**states, "random": {name: each.get_state() for name, each in _generators(nets[0]).items()}})

    def apply(self, nets: Sequence[Net], *, generators: bool = True) -> None:
        """A layer that has no state here keeps its own."""
        for key, layer in _stateful_layers(nets):
            try:
                if key in self.states:
                    layer.set_state(self.states[key])
            except KeyError as error:
                name = quote(key.split("/", 2)[2])
                raise FileError(
                    f"it holds another type's state for layer {name}; was it written for another net?"
                ) from error
        for name, generator in _generators(nets[0]).items() if generators else ():
            if isinstance(state := self.states["random"].get(name), Tensor):
                generator.set_state(state)

    def to_bytes(self) -> bytes:
        """An .npz with the array `owners`, and one named `kind:index of owner:field` for each value."""
        arrays: dict[str, Any] = {"owners": list(self.states)}
        for owner, state in enumerate(self.states.values()):
            for field, value in state.items():
                kind, array = ("tensor", value.cpu().numpy()) if isinstance(value, Tensor) else ("number", value)
                arrays[f"{kind}:{owner}:{field}"] = array
        contents = io.BytesIO()
        np.savez(contents, **arrays)
        return contents.getvalue()

    @classmethod
    def from_bytes(cls, contents: bytes) -> Self:
        try:
            with np.load(io.BytesIO(contents), allow_pickle=False) as arrays:
                if len(arrays) < int.from_bytes(contents[_COUNT_OF_MEMBERS], "little"):
                    raise ValueError("zipfile has passed over some arrays")
                owners = arrays["owners"].tolist()
                states: dict[str, State] = {owner: {} for owner in owners}
                for name in arrays.keys() - {"owners"}:
                    (kind, owner, field), array = name.split(":", 2), arrays[name]
                    states[owners[int(owner)]][field] = torch.from_numpy(array) if kind == "tensor" else array.item()
        except Exception as error:  # zipfile's errors and NumPy's have no common class
            raise FileError("the data positions and random generators in this snapshot are damaged") from error
        return cls(states)


def _stateful_layers(nets: Sequence[Net]) -> Iterator[tuple[str, Layer[Params]]]:
    for index, net in enumerate(nets):
        seen: Counter[str] = Counter()
        for node in net.graph.nodes:
            if node.layer.stateful:
                yield f"{index}/{seen[node.name]}/{node.name}", node.layer
                seen[node.name] += 1


def _generators(net: Net) -> dict[str, torch.Generator]:
    on_gpu = {"cuda": torch.cuda.default_generators[net.device.index]} if net.device.type == "cuda" else {}
    return {"cpu": torch.default_generator, **on_gpu}
