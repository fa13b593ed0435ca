"""Finds the large fields of a protobuf message in its file, since protobuf would copy all the weights."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError

from caffe_core.formats.stored import Floats

_VARINT, _DELIMITED = 0, 2
# Below this size a copy costs less than the search.
_LARGE = 1 << 14


@dataclass(frozen=True, slots=True)
class Stretch:
    """Some bytes of an open file, which are read only when they are asked for."""

    file: io.BufferedIOBase
    start: int
    size: int

    @staticmethod
    def of(contents: bytes) -> Stretch:
        return Stretch(io.BytesIO(contents), 0, len(contents))

    def part(self, start: int, end: int) -> Stretch:
        return Stretch(self.file, self.start + start, min(end, self.size) - start)

    def read(self) -> bytes:
        self.file.seek(self.start)
        return self.file.read(self.size)

    def floats(self) -> Floats:
        values = np.empty(self.size // 4, "<f4")
        self.file.seek(self.start)
        if self.file.readinto(values.data) != self.size:
            raise DecodeError("the floats are cut short")
        return values


def split_off(message: Stretch, numbers: Collection[int]) -> tuple[dict[int, list[Stretch]], bytes]:
    """The contents of the first length-delimited fields with these numbers, and the rest of the message.

    The search ends at anything unusual, and among many small fields. protobuf is the judge of what is left.
    """
    found, rest = defaultdict(list), []
    start = fields = 0
    with suppress(IndexError):
        while message.size - start >= _LARGE and fields < 100 + start // 1024:
            header = message.part(start, start + 10).read()
            tag, after_tag = _varint(header, 0)
            size, after_size = _varint(header, after_tag)
            end = start + after_size + (size if tag & 7 == _DELIMITED else 0)
            if tag & 7 not in (_VARINT, _DELIMITED) or end > message.size:
                break
            if tag & 7 == _DELIMITED and tag >> 3 in numbers:
                found[tag >> 3].append(message.part(start + after_size, end))
            else:
                rest.append(message.part(start, end).read())
            start, fields = end, fields + 1
    return found, b"".join([*rest, message.part(start, message.size).read()])


def _varint(header: bytes, start: int) -> tuple[int, int]:
    """A number, and where it ends."""
    value, end = header[start] & 127, start + 1
    while header[end - 1] & 128:
        value, end = value | (header[end] & 127) << 7 * (end - start), end + 1
    return value, end
