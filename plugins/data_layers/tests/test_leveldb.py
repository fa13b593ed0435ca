import os
from pathlib import Path

import plyvel
import pytest

from caffe_core import FileError
from caffe_data_layers.databases.reading import find_database
from caffe_data_layers.databases.writing import new_database


def values():
    return list(find_database(Path("db")).values())


def outcomes_of_cutting(pattern, ends):
    """What is read when the file is cut to each length, or None if the database is refused."""
    (file,), outcomes = Path("db").glob(pattern), {}
    for end in sorted(ends(file.stat().st_size), reverse=True):
        os.truncate(file, end)
        try:
            outcomes[end] = values()
        except FileError:
            outcomes[end] = None
    return outcomes


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        ("*.log", lambda whole: whole.replace(b"record", b"ricord")),
        ("*.ldb", lambda whole: whole.replace(b"record", b"ricord")),
        ("*.ldb", lambda whole: whole[:50]),
    ],
)
def test_a_damaged_leveldb_gives_no_wrong_record_and_skips_none(files, damage):
    with plyvel.DB("db", create_if_missing=True, compression=None) as written:
        written.put(b"0", b"record")
        if files == "*.ldb":
            written.compact_range()
    (file,) = Path("db").glob(files)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(FileError, match=r'cannot read the LevelDB "db": (Corruption|IO error|Invalid argument)'):
        values()


@pytest.mark.parametrize("key_size", [1, 20_000], ids=["short edits", "edits across blocks"])
def test_a_manifest_cut_anywhere_loses_no_record(key_size):
    records = [b"a", b"b", b"c"]
    with plyvel.DB("db", create_if_missing=True) as written:
        for record in records:
            written.put(record * key_size, record)
            written.compact_range()
    assert values() == records
    outcomes = outcomes_of_cutting("MANIFEST-*", lambda size: range(0, size, 1 if key_size == 1 else 4096))
    assert [end for end, read in outcomes.items() if read not in (None, records)] == []


def test_a_log_cut_inside_a_record_is_refused():
    # With its key and headers, the first ends 3 bytes before a block does, and the second fills two more.
    records = [b"a" * (32768 - 3 - 25), b"b" * 70_000]
    with plyvel.DB("db", create_if_missing=True) as written:
        for record in records:
            written.put(record[:1], record)
    assert values() == records
    outcomes = outcomes_of_cutting("*.log", lambda size: [3, 100, 32768 + 3, 2 * 32768, 2 * 32768 + 7, size - 1])
    assert list(outcomes.values()) == [None] * 6


@pytest.mark.parametrize("pattern", ["*.log", "MANIFEST-*"])
def test_zeros_after_a_log_do_no_harm_and_a_missing_one_is_named(pattern):
    with plyvel.DB("db", create_if_missing=True) as written:
        written.put(b"0", b"record")
    (file,) = Path("db").glob(pattern)
    os.truncate(file, 65536)
    assert values() == [b"record"]
    file.unlink()
    with pytest.raises(FileError, match=r"(000003.log|MANIFEST .*) is missing"):
        values()


def test_our_own_databases_leave_nothing_in_the_log_and_compress_nothing():
    with new_database(Path("db"), "leveldb") as put:
        put(b"0", b"a" * 1000)
    assert [log.stat().st_size for log in Path("db").glob("*.log")] == [0]
    assert [b"a" * 1000 in table.read_bytes() for table in Path("db").glob("*.ldb")] == [True]
