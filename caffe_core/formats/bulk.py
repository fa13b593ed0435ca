"""Finds the large fields of a protobuf message where they lie, since protobuf would copy all the weights."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

_VARINT, _DELIMITED = 0, 2
# Below this size a copy costs less than the search.
_LARGE = 1 << 14


def split_off(message: memoryview, numbers: Collection[int]) -> tuple[dict[int, list[memoryview]], bytes]:
    """The contents of the first few length-delimited fields with these numbers, and the rest of the message.

    The search ends at anything unusual, and among many small fields. protobuf is the judge of what is left.
    """
    found, rest = defaultdict(list), []
    start = fields = 0
    with suppress(IndexError):
        while len(message) - start >= _LARGE and fields < 100 + start // 256:
            tag, after_tag = _varint(message, start)
            size, after_size = _varint(message, after_tag)
            end = after_size + size if tag & 7 == _DELIMITED else after_size
            if tag & 7 not in (_VARINT, _DELIMITED) or end > len(message):
                break
            if tag & 7 == _DELIMITED and tag >> 3 in numbers:
                found[tag >> 3].append(message[after_size:end])
            else:
                rest.append(message[start:end])
            start, fields = end, fields + 1
    return found, b"".join([*rest, message[start:]])


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """A number of up to 35 bits, and where it ends."""
    value = 0
    for index, byte in enumerate(message[start : start + 5]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise IndexError
