"""Making a database, which appears under its name only once it is whole."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import lmdb

from caffe_core import FileError, ParameterError, Place, quote
from caffe_data_layers.databases.reading import import_plyvel, leveldb_reason

BYTES_AT_ONCE = 4 << 20

Put = Callable[[bytes, bytes], object]


@contextmanager
def new_database(path: Path, backend: str) -> Iterator[Put]:
    """Gives a function that stores a value under a key."""
    place = Place(str(path))
    if (writer := {"lmdb": _lmdb, "leveldb": _leveldb}.get(backend.lower())) is None:
        raise ParameterError(f"the backend must be lmdb or leveldb, not {quote(backend)}")
    if os.path.lexists(path):
        raise FileError("this exists already; remove it or choose another name", place)
    try:
        with tempfile.TemporaryDirectory(prefix=".", suffix=".part", dir=path.parent) as scratch:
            with writer(Path(scratch, "database")) as put:
                yield put
            Path(scratch, "database").rename(path)
    except (OSError, lmdb.Error) as error:
        raise FileError(f"cannot write the database: {getattr(error, 'strerror', None) or error}", place) from error


@contextmanager
def _lmdb(path: Path) -> Iterator[Put]:
    pending: list[tuple[bytes, bytes]] = []
    size = 0

    def put(key: bytes, value: bytes) -> None:
        nonlocal size
        pending.append((key[: database.max_key_size()], value))
        size += len(value)
        if size > BYTES_AT_ONCE:
            commit()

    def commit() -> None:
        nonlocal size
        try:
            with database.begin(write=True) as transaction:
                transaction.cursor().putmulti(pending)
        except lmdb.MapFullError:
            database.set_mapsize(2 * database.info()["map_size"])
            commit()
        pending.clear()
        size = 0

    with lmdb.open(str(path), sync=False) as database:
        yield put
        commit()
        database.sync(True)


@contextmanager
def _leveldb(path: Path) -> Iterator[Put]:
    plyvel = import_plyvel()
    try:
        # Some builds of Caffe have a LevelDB that cannot decompress.
        with closing(plyvel.DB(str(path), create_if_missing=True, compression=None)) as database:
            yield database.put
        # Opening moves the last records from the log to a table, which is synced, and whose size is on record.
        plyvel.DB(str(path), compression=None, paranoid_checks=True).close()
    except plyvel.Error as error:
        raise OSError(leveldb_reason(error)) from error
