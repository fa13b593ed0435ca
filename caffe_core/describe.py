"""A layer type's fields as a reference manual lists them, from its pydantic models."""

import operator
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

from pydantic import TypeAdapter, create_model
from pydantic.fields import FieldInfo

from caffe_core.fillers import Filler
from caffe_core.formats.binding import Slot, slots_of
from caffe_core.layer import LayerClass
from caffe_core.params import BlobShape, Blocks, Params


@dataclass(frozen=True)
class FieldDescription:
    name: str
    kind: str
    default: str
    """As a prototxt would write it; "required" if there is none, and empty if the field may be left unset."""
    description: str


def describe_blocks(layer: LayerClass) -> dict[str, list[FieldDescription]]:
    """The fields of each block that a type reads. Those that stand directly in the layer are under "layer"."""
    return _describe_blocks(layer.params_type)


def keys_read_by(layer: LayerClass) -> frozenset[str]:
    """Each `block` and `block.field` that a type reads."""
    return _keys(layer.params_type)


def json_schema(layers: Iterable[LayerClass]) -> dict[str, Any]:
    """The JSON Schema of the blocks that any one of these classes reads, as they stand in a layer."""
    models = [_as_blocks(layer) for layer in layers]
    return TypeAdapter(reduce(operator.or_, models)).json_schema()


def count_text(allowed: int | range) -> str:
    """How many bottoms or tops a type takes, in words."""
    if isinstance(allowed, int):
        return str(allowed)
    return f"at least {allowed.start}" if allowed.stop == sys.maxsize else f"{allowed.start} to {allowed[-1]}"


def _describe_blocks(model: type[Params]) -> dict[str, list[FieldDescription]]:
    if not issubclass(model, Blocks):
        return {model.block: _describe_fields(model)}
    slots = slots_of(model)
    blocks = {name: _describe_fields(slot.model) for name, slot in slots.items() if slot.model}
    loose = [field for field in _describe_fields(model) if field.name not in blocks]
    return blocks | ({"layer": loose} if loose else {})


@cache
def _keys(model: type[Params]) -> frozenset[str]:
    blocks = _describe_blocks(model)
    loose = [field.name for field in blocks.pop("layer", [])]
    keys = [*loose, *blocks, *(f"{block}.{field.name}" for block, fields in blocks.items() for field in fields)]
    return frozenset(key for key in keys if key.count(".") < 2)


def _as_blocks(layer: LayerClass) -> Any:
    model = layer.params_type
    if issubclass(model, Blocks):
        return model
    needed = any(info.is_required() for info in model.model_fields.values())
    block: dict[str, Any] = {model.block: (model, ... if needed else {})}
    return create_model(layer.__name__, __base__=Blocks, __doc__=layer.__doc__, **block)


def _describe_fields(model: type[Params], prefix: str = "") -> list[FieldDescription]:
    """An inner block is followed by its documented fields, unless it is one that every layer knows."""
    described = []
    for (name, slot), info in zip(slots_of(model).items(), model.model_fields.values(), strict=True):
        described.append(FieldDescription(prefix + name, _kind(slot), _default(info), info.description or ""))
        if slot.model and slot.model not in (model, Filler, BlobShape) and not issubclass(model, Blocks):
            described += [each for each in _describe_fields(slot.model, f"{prefix}{name}.") if each.description]
    return described


def _kind(slot: Slot) -> str:
    return f"{slot.kind}, repeated" if slot.repeated else slot.kind


def _default(info: FieldInfo) -> str:
    if info.is_required():
        return "required"
    if isinstance(info.default, bool):
        return str(info.default).lower()
    return str(info.default) if isinstance(info.default, int | float | str) else ""
