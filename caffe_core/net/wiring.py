"""Turns the names of bottoms and tops into values."""

from collections.abc import Iterable
from itertools import islice

from caffe_core.errors import Problems, WiringError, did_you_mean, quote
from caffe_core.formats.definition import LayerDefinition
from caffe_core.net.graph import Value

_NAMES_TO_SUGGEST_FROM = 300


class Wiring:
    """The blobs of a net, as its layers are connected in order."""

    def __init__(self, layers: Iterable[LayerDefinition], problems: Problems, *, complete: bool) -> None:
        """`complete` is false if some layer could not be read, which would explain a blob that is missing."""
        self.blobs: dict[str, tuple[Value, Value]] = {}
        self._writers: dict[str, LayerDefinition] = {}
        self._readers: dict[Value, LayerDefinition] = {}
        self._null_is_read = any("null" in layer.fields.bottom for layer in layers)
        self._problems, self._complete = problems, complete

    def connect(self, layer: LayerDefinition) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        """The layer's bottoms and tops."""
        bottoms = tuple(self._read(name, layer) for name in layer.fields.bottom)
        tops = tuple(
            self._write(name, layer, bottoms[index : index + 1]) for index, name in enumerate(layer.fields.top)
        )
        for bottom in bottoms:
            self._readers.setdefault(bottom, layer)
        return bottoms, tops

    def unread(self) -> dict[str, Value]:
        return {name: last for name, (_, last) in sorted(self.blobs.items()) if last not in self._readers}

    def _read(self, name: str, layer: LayerDefinition) -> Value:
        if name in self.blobs:
            return self.blobs[name][1]
        if self._complete:
            hint = did_you_mean(name, islice(reversed(self.blobs), _NAMES_TO_SUGGEST_FROM))
            if not self.blobs:
                hint = "; if it is an input, give it a shape, as in input_shape { dim: [1, 3, 224, 224] }"
            self._refuse(layer, f"bottom {quote(name)} is not a top of any earlier layer in this phase{hint}")
        return Value(name)

    def _write(self, name: str, layer: LayerDefinition, opposite: tuple[Value, ...]) -> Value:
        top = Value(name)
        if name == "null" and not self._null_is_read:  # MyCaffe's name for a top that is not wanted
            return top
        first, last = self.blobs.get(name, (top, None))
        if last is not None and last not in opposite:
            self._refuse(layer, f"top {quote(name)} is already a top of {_mention(self._writers[name])}; rename one")
        elif last in self._readers:
            self._refuse(
                layer,
                f"works in place on {quote(name)}, which {_mention(self._readers[last])} has already read; "
                "give the top another name",
            )
        self.blobs[name], self._writers[name] = (first, top), layer
        return top

    def _refuse(self, layer: LayerDefinition, fact: str) -> None:
        with self._problems.at(layer.place):
            raise WiringError(fact)


def _mention(layer: LayerDefinition) -> str:
    return f"layer {quote(layer.fields.name)} (line {layer.place.line})"
