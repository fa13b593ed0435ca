"""A prototxt as a tree that remembers its lines and knows no schema."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from caffe_core.errors import Place


class Quoted(str):
    """A value that stood in quotes. Numbers and enum names are plain `str`, as they were written."""

    __slots__ = ()


class Numbers(str):
    """A run of an inline blob's values as one value, `1,-2.5,3e4`: an entry for each would take a gigabyte."""

    __slots__ = ()


class Entry(NamedTuple):
    """One `name: value` or `name { ... }`."""

    name: str
    value: str | Message
    line: int


@dataclass(frozen=True, slots=True)
class Message:
    """A file or a block of one: its entries, in order."""

    entries: tuple[Entry, ...] = ()
    file: str | None = None
    line: int | None = None

    @property
    def place(self) -> Place:
        return Place(self.file, self.line)

    def place_of(self, entry: Entry) -> Place:
        return Place(self.file, entry.line)

    def __contains__(self, name: str) -> bool:
        return any(entry.name == name for entry in self.entries)

    def all(self, name: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.name == name]

    def text(self, name: str) -> str | None:
        """The first value under `name` that is not a block."""
        return next((str(value) for key, value, _ in self.entries if key == name and isinstance(value, str)), None)

    def blocks(self, name: str) -> list[Message]:
        """The blocks under `name`."""
        return [entry.value for entry in self.all(name) if isinstance(entry.value, Message)]

    def holding(self, entries: Iterable[Entry]) -> Message:
        """A message in the same place with other entries."""
        return Message(tuple(entries), self.file, self.line)

    def only(self, names: Container[str]) -> Message:
        return self.holding([entry for entry in self.entries if entry.name in names])

    def without(self, names: Container[str]) -> Message:
        return self.holding([entry for entry in self.entries if entry.name not in names])
