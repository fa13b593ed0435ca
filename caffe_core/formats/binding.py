"""From a `Message` to a validated pydantic model, with every mistake placed on its line."""

import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import PlainValidator, ValidationError
from pydantic_core import ErrorDetails

from caffe_core.errors import MOST_PROBLEMS, CaffeError, ParameterError, Place, Problems, did_you_mean, quote
from caffe_core.formats import literals
from caffe_core.formats.message import Entry, Message
from caffe_core.params import NumberedFrom, Params

M = TypeVar("M", bound=Params)

_READERS: Mapping[Any, Callable[[str], object]] = {
    int: literals.to_int,
    float: literals.to_float,
    bool: literals.to_bool,
}


def _joined(runs: list[Sequence[float]]) -> Sequence[float]:
    floats = array("f")
    for run in runs:
        floats.extend(run)
    return floats


_PACKED = PlainValidator(_joined)
PackedFloats = Annotated[Sequence[float], _PACKED]
"""A repeated float that may have millions of values, and so is held as an array of fp32."""


@dataclass(frozen=True)
class Slot:
    """How to read one field of a model."""

    kind: str
    repeated: bool
    model: type[Params] | None
    read: Callable[[str], object]


def bind(model: type[M], message: Message, label: str = "") -> M:
    """Validates `message` against `model`. Errors call the message `label`."""
    slots, problems = slots_of(model), Problems()
    values: dict[str, Any] = {}
    lines: dict[str, list[int]] = {}
    for entry in message.entries:
        try:
            if (slot := slots.get(entry.name)) is None:
                raise unknown_field(entry.name, {name: slot.model for name, slot in slots.items()}, label)
            value = _read(slot, entry)
            lines.setdefault(entry.name, []).append(entry.line)
            if slot.repeated:
                values.setdefault(entry.name, []).append(value)
            elif values.setdefault(entry.name, value) is not value and values[entry.name] != value:
                raise ParameterError(f"{entry.name} was given another value on line {lines[entry.name][0]}; keep one")
        except CaffeError as error:
            problems.note(error, message.place_of(entry))
    problems.raise_any()
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors(include_url=False, include_context=False)[:MOST_PROBLEMS]
    raise CaffeError.of_all([_explain(detail, message.place, lines, label) for detail in details])


def unknown_field(name: str, known: Mapping[str, Any], label: str = "") -> ParameterError:
    """The error for a key that is not in `known`, which maps each key to its model if it is a block."""
    homes = [key for key, model in known.items() if name in getattr(model, "model_fields", ())]
    hint = f"; it belongs inside {homes[0]} {{ }}" if len(homes) == 1 else did_you_mean(name, known)
    if not hint and label:
        hint = f"; its fields are {', '.join(known)}"
    return ParameterError(f"unknown field {quote(name)}{f' in {label}' if label else ''}{hint}")


def _read(slot: Slot, entry: Entry) -> object:
    if isinstance(entry.value, Message):
        if slot.model is None:
            raise ParameterError(f"{entry.name} is not a block; write {entry.name}: VALUE")
        return bind(slot.model, entry.value, entry.name)
    if slot.model is not None:
        raise ParameterError(f"{entry.name} is a block; write {entry.name} {{ ... }}")
    try:
        return slot.read(entry.value)
    except ParameterError as error:
        raise ParameterError(f"{entry.name} {error.fact}") from None


@cache
def slots_of(model: type[Params]) -> dict[str, Slot]:
    return {info.alias or name: _slot(info.annotation, info.metadata) for name, info in model.model_fields.items()}


def _slot(annotation: Any, marks: list[Any], repeated: bool = False) -> Slot:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _slot(arguments[0], [*marks, *arguments[1:]], repeated)
    if _PACKED in marks:
        return Slot("float", True, None, literals.to_floats)
    if origin in (Union, UnionType):
        return _slot(next(kind for kind in arguments if kind is not NoneType), marks, repeated)
    if origin in (list, tuple):
        return _slot(arguments[0], marks, repeated=True)
    if origin is Literal:
        first = next((mark.first for mark in marks if isinstance(mark, NumberedFrom)), 0)
        return Slot(
            " | ".join(arguments), repeated, None, partial(literals.to_choice, choices=arguments, first_number=first)
        )
    is_block = isinstance(annotation, type) and issubclass(annotation, Params)
    return Slot(annotation.__name__, repeated, annotation if is_block else None, _READERS.get(annotation, str))


def _explain(detail: ErrorDetails, block: Place, lines: Mapping[str, list[int]], label: str) -> ParameterError:
    reason = re.sub(r"^\w+ should", "must", detail["msg"].removeprefix("Value error, "))
    if not detail["loc"]:
        return ParameterError(reason, block)
    name, *within = detail["loc"]
    if detail["type"] == "missing":
        return ParameterError(f"{label or 'the layer'} needs {name}, which has no default", block)
    index, given = within[0] if within and isinstance(within[0], int) else 0, lines.get(str(name), ())
    place = Place(block.file, given[index]) if index < len(given) else block
    found = f", not {detail['input']}" if isinstance(detail["input"], int | float) else ""
    return ParameterError(f"{name} {reason}{found}", place)
