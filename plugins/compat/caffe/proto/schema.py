"""The descriptor of caffe.proto: BVLC's table, and on top of it what the plugins' pydantic models add."""

import re
import zlib
from collections.abc import Iterable
from importlib import resources
from typing import Any

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from pydantic.fields import FieldInfo

from caffe_core import Blocks, NumberedFrom, Params, Registry, slots_of

_SCALARS = {"int": "int64", "float": "float", "bool": "bool", "str": "string"}
# A plugin has no wire numbers, so each of its fields gets one from its name, far above those of any fork.
_FIRST_HASHED, _HASHED = 1 << 20, 1 << 28


def describe() -> FileDescriptorProto:
    schema, registry = _Schema(), Registry()
    schema.read(resources.files(__package__).joinpath("bvlc.txt").read_text(encoding="utf-8"))
    for layer in (each for name in registry.layer_types() for each in registry.candidates(name).classes):
        model, owner = layer.params_type, schema.messages["LayerParameter"]
        if issubclass(model, Blocks):
            schema.extend(owner, model)
        else:
            schema.extend(schema.block(owner, model.block, model, repeated=False), model)
    return schema.file


class _Schema:
    def __init__(self) -> None:
        self.file = FileDescriptorProto(name="caffe.proto", package="caffe", syntax="proto2")
        self.messages: dict[str, DescriptorProto] = {}
        self._enums: dict[str, EnumDescriptorProto] = {}
        self._merged: set[tuple[str, type[Params]]] = set()

    def read(self, table: str) -> None:
        rows = [row.split() for row in re.findall(r"(?m)^\w.*(?:\n .*)*", table)]
        self.messages = {name: self.file.message_type.add(name=name) for kind, name, *_ in rows if kind == "message"}
        for name, *cells in (row[1:] for row in rows if row[0] == "enum"):
            self._add_enum(name, [(word, int(number)) for number, word in (cell.split(":") for cell in cells)])
        for name, *cells in (row[1:] for row in rows if row[0] == "message"):
            for number, field, rest in (cell.split(":") for cell in cells):
                self._add_field(self.messages[name], field, int(number), *rest.split("="))

    def block(self, owner: DescriptorProto, key: str, model: type[Params], *, repeated: bool) -> DescriptorProto:
        """The message under a key, which is added if the owner lacks it."""
        if field := _find(owner, key):
            return self.messages.get(field.type_name.removeprefix(".caffe."), DescriptorProto())
        name = {"Filler": "FillerParameter"}.get(model.__name__, model.__name__)
        if name not in ("FillerParameter", "BlobShape"):
            name = f"{name.removesuffix('Params')}Parameter"
            while name in self.messages:
                name = f"{_camel(key)}{name}"
            self.messages[name] = self.file.message_type.add(name=name)
        self._add_field(owner, key, _number(key), name + "[]" * repeated)
        return self.messages[name]

    def extend(self, message: DescriptorProto, model: type[Params]) -> None:
        if not message.name or (message.name, model) in self._merged:
            return
        self._merged.add((message.name, model))
        for (key, slot), info in zip(slots_of(model).items(), model.model_fields.values(), strict=True):
            field = _find(message, key)
            if slot.model:
                self.extend(self.block(message, key, slot.model, repeated=slot.repeated), slot.model)
            elif field is None:
                kind = _SCALARS.get(slot.kind) or self._enum_for(message, key, slot.kind.split(" | "), info)
                self._add_field(message, key, _number(key), kind + "[]" * slot.repeated, _default(info))
            elif slot.kind not in _SCALARS and (enum := self._enums.get(field.type_name.removeprefix(".caffe."))):
                taken = {value.name for each in (enum, *message.enum_type) for value in each.value}
                for word in slot.kind.split(" | "):
                    if word not in taken:
                        enum.value.add(name=word, number=_number(word))

    def _enum_for(self, message: DescriptorProto, key: str, words: list[str], info: FieldInfo) -> str:
        name = _camel(key)
        if not all(word.isascii() and word.isidentifier() for word in words):
            return "string"
        if any(value.name in words for enum in message.enum_type for value in enum.value):
            # An enum's names belong to the message around it, so this one needs a message to itself.
            message = self.messages.setdefault(
                message.name + name, self.file.message_type.add(name=message.name + name)
            )
        first = next((mark.first for mark in info.metadata if isinstance(mark, NumberedFrom)), 0)
        self._add_enum(f"{message.name}.{name}", [(word, number) for number, word in enumerate(words, first)])
        return f"{message.name}.{name}"

    def _add_enum(self, path: str, values: Iterable[tuple[str, int]]) -> None:
        owner, _, name = path.rpartition(".")
        self._enums[path] = enum = (self.messages[owner] if owner else self.file).enum_type.add(name=name)
        for word, number in values:
            enum.value.add(name=word, number=number)

    def _add_field(self, owner: DescriptorProto, name: str, number: int, declared: str, default: str = "") -> None:
        kind, bracket, packing = declared.partition("[")
        field = owner.field.add(name=name, number=number)
        field.label = FieldDescriptorProto.LABEL_REPEATED if bracket else FieldDescriptorProto.LABEL_OPTIONAL
        kind = f"{owner.name}.{kind}" if f"{owner.name}.{kind}" in self._enums else kind
        if kind in self.messages or kind in self._enums:
            field.type_name, kind = f".caffe.{kind}", "message" if kind in self.messages else "enum"
        field.type = getattr(FieldDescriptorProto, f"TYPE_{kind.upper()}")
        if packing == "packed]":
            field.options.packed = True
        if default:
            field.default_value = default


def _find(message: DescriptorProto, name: str) -> FieldDescriptorProto | None:
    return next((field for field in message.field if field.name == name), None)


def _number(name: str) -> int:
    return _FIRST_HASHED + zlib.crc32(name.encode()) % _HASHED


def _camel(key: str) -> str:
    return key.title().replace("_", "")


def _default(info: FieldInfo) -> str:
    value: Any = info.default
    return str(value).lower() if isinstance(value, int | float) else value if isinstance(value, str) else ""
