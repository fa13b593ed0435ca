"""Checks that a LevelDB's logs are whole.

LevelDB takes a log that ends early for one whose writer crashed, and drops the rest in silence. Its MANIFEST, the list
of its tables, is a log too. The library checks the checksums of what it does read.
"""

import struct
from pathlib import Path

_BLOCK = 32 << 10
_HEADER = struct.Struct("<4xHB")  # after a checksum: a fragment's size, and its kind
_UNUSED, _WHOLE, _LAST = 0, 1, 4
_LOG_NUMBER = b"\2"


def check_logs(folder: Path) -> None:
    """Raises `ValueError` if records would be lost."""
    manifest = folder / Path((folder / "CURRENT").read_text("ascii", "replace").strip()).name
    if not manifest.is_file():
        raise ValueError("the MANIFEST that its file CURRENT names is missing")
    # Each edit starts with the number of the log in use, and an earlier log is deleted. So if edits are lost
    # that turned a log into a table, the last one that is left names a log that has gone.
    numbers = [_varint(edit[1:]) for edit in _records(manifest) if edit.startswith(_LOG_NUMBER)]
    if numbers and not (log := folder / f"{numbers[-1]:06}.log").exists():
        raise ValueError(f"{log.name} is missing, or {manifest.name} is truncated; copy the whole folder again")
    for log in folder.glob("[0-9]*.log"):
        _records(log)


def _records(log: Path) -> list[bytes]:
    contents, start, records = log.read_bytes(), 0, []
    fragments: list[bytes] = []
    while start + _HEADER.size <= len(contents):
        size, kind = _HEADER.unpack_from(contents, start)
        end = start + _HEADER.size + size
        if kind == _UNUSED or end > len(contents):
            break
        fragments.append(contents[end - size : end])
        if kind in (_WHOLE, _LAST):
            records.append(b"".join(fragments))
            fragments.clear()
        start = end + spare if (spare := -end % _BLOCK) < _HEADER.size else end
    if fragments or contents[start:].strip(b"\0"):  # old versions leave zeros after the last record
        raise ValueError(f"{log.name} is truncated or damaged; copy or make it again")
    return records


def _varint(octets: bytes) -> int:
    number = 0
    for place, octet in enumerate(octets):
        number |= (octet & 0x7F) << 7 * place
        if octet < 0x80:
            break
    return number
