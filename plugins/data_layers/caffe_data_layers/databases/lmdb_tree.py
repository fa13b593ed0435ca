"""The B-tree in an LMDB's file, read with every size and link checked.

The LMDB library trusts its file and maps it into memory, so one damaged byte can kill the process.
"""

import os
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, BinaryIO, NamedTuple

# As a 64-bit, little-endian machine writes them.
_PAGE = struct.Struct("<Q2xHH2x")  # its number, its kind, and the end of the list of its nodes' offsets
_META = struct.Struct("<16xII16xI44x4xHH24xQQQQ")
_NODE = struct.Struct("<IHH")  # a value's size or a child's number, flags, and the key's size
_MAGIC, _VERSION = 0xBEEFC0DE, 1
_BRANCH, _LEAF = 1, 2
_ON_OWN_PAGES = 1
_DEEPEST = 32
_PAGES_KEPT = 1024


class _Meta(NamedTuple):
    magic: int
    version: int
    page_size: int
    flags: int
    depth: int
    records: int
    root: int
    last_page: int
    transaction: int


class Extent(NamedTuple):
    """Where in the file a value lies that is too large for its leaf."""

    offset: int
    size: int


class Tree:
    """Damage raises `ValueError` or `struct.error`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file.fileno(), os.fstat(file.fileno()).st_size
        first = self._meta_at(0)
        self._meta = meta = max(first, self._meta_at(first.page_size), key=lambda each: each.transaction)
        if self._size < (meta.last_page + 1) * meta.page_size:
            raise ValueError("it is truncated; copy or make it again")
        if meta.flags:
            raise ValueError("it has repeated keys, or keys that are not in the order of their bytes")
        self._page = lru_cache(_PAGES_KEPT)(partial(_read_page, self._file, meta.page_size))

    def records(self) -> Iterator[tuple[bytes, bytes | Extent]]:
        """In the order of their keys."""
        count, last = 0, b""
        for key, value in self._below(self._meta.root, self._meta.depth) if self._meta.depth else ():
            if key <= last:
                raise ValueError("it is damaged: its keys are out of order")
            count, last = count + 1, key
            yield key, value
        if count != self._meta.records:
            raise ValueError(f"it is damaged: it holds {count:,} of its {self._meta.records:,} records")

    def find(self, key: bytes) -> bytes | Extent:
        number = self._meta.root
        for _ in range(self._meta.depth - 1):
            keys, children = self._page(number, _BRANCH)
            number = children[bisect_right(keys, key, lo=1) - 1]
        keys, values = self._page(number, _LEAF)
        if key not in keys:
            raise ValueError("it is damaged, or has changed: a record is missing")
        value: bytes | Extent = values[keys.index(key)]
        return value

    def read(self, value: bytes | Extent) -> bytes:
        if isinstance(value, bytes):
            return value
        if value.offset + value.size > self._size:
            raise ValueError("it is damaged: a record runs past the end of the file")
        return os.pread(self._file, value.size, value.offset)

    def _below(self, number: int, height: int) -> Iterator[tuple[bytes, bytes | Extent]]:
        keys, items = _read_page(self._file, self._meta.page_size, number, _BRANCH if height > 1 else _LEAF)
        if height == 1:
            yield from zip(keys, items, strict=True)
        else:
            for child in items:
                yield from self._below(child, height - 1)

    def _meta_at(self, offset: int) -> _Meta:
        meta = _Meta(*_META.unpack(os.pread(self._file, _META.size, offset).ljust(_META.size, b"\0")))
        sound = meta.page_size.bit_count() == 1 and 256 <= meta.page_size <= 1 << 16 and meta.depth <= _DEEPEST
        if (meta.magic, meta.version) != (_MAGIC, _VERSION) or not sound:
            raise ValueError("it is truncated or damaged, or not an LMDB from a 64-bit machine")
        return meta


def _read_page(file: int, page_size: int, number: int, kind: int) -> tuple[list[bytes], list[Any]]:
    """The keys, with a branch's children or a leaf's values."""
    page = os.pread(file, page_size, number * page_size)
    own_number, flags, end = _PAGE.unpack_from(page)
    if own_number != number or not flags & kind or end < _PAGE.size + 2:
        raise ValueError(f"it is damaged at page {number:,}")
    keys, items = [], []
    for (offset,) in struct.iter_unpack("<H", page[_PAGE.size : end]):
        size, flags, key_size = _NODE.unpack_from(page, offset)
        start = offset + _NODE.size + key_size
        keys.append(page[start - key_size : start])
        if kind == _BRANCH:
            items.append(size | flags << 32)
        elif flags == _ON_OWN_PAGES:
            items.append(Extent(struct.unpack_from("<Q", page, start)[0] * page_size + _PAGE.size, size))
        elif not flags and start + size <= page_size:
            items.append(page[start : start + size])
        else:
            raise ValueError(f"it is damaged at page {number:,}, or holds named databases")
    return keys, items
