"""Reading LMDB and LevelDB in the order of their keys, without writing to them or holding them in memory."""

import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import lmdb

from caffe_core import FileError, quote

BYTES_AT_ONCE = 4 << 20
KEYS_AT_ONCE = 1024

# The lmdb package refuses to open a database that the process has open already.
_ONE_OPEN_AT_A_TIME = threading.Lock()


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path

    def keys(self) -> Iterator[bytes]:
        raise NotImplementedError

    def values(self, first_row: int = 0) -> Iterator[bytes]:
        raise NotImplementedError

    def look_up(self, keys: Sequence[bytes]) -> Iterator[bytes]:
        raise NotImplementedError

    def _unreadable(self, reason: object) -> FileError:
        return FileError(f"cannot read the {type(self).__name__} {quote(str(self.path))}: {reason}")


class LMDB(Database):
    """Opened anew every few megabytes, since each page that is read stays resident until the file is unmapped."""

    def keys(self) -> Iterator[bytes]:
        return self._scan(b"", values=False)

    def values(self, first_row: int = 0) -> Iterator[bytes]:
        start = next(islice(self.keys(), first_row, None), None) if first_row else b""
        return iter(()) if start is None else self._scan(start, values=True)

    def look_up(self, keys: Sequence[bytes]) -> Iterator[bytes]:
        for start in range(0, len(keys), 64):
            with self._reading() as transaction:
                values = list(map(transaction.get, keys[start : start + 64]))
            yield from values

    def _scan(self, start: bytes, *, values: bool) -> Iterator[bytes]:
        more = True
        while more:
            piece: list[bytes] = []
            size = 0
            with self._reading() as transaction:
                cursor = transaction.cursor()
                if not cursor.set_range(start):
                    return
                for each in cursor.iternext(keys=not values, values=values):
                    if size > BYTES_AT_ONCE or len(piece) == KEYS_AT_ONCE:
                        start = cursor.key()
                        break
                    piece.append(each)
                    size += len(each)
                else:
                    more = False
            yield from piece

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        file = self.path / "data.mdb" if self.path.is_dir() else self.path
        try:
            with _ONE_OPEN_AT_A_TIME, lmdb.open(str(file), subdir=False, readonly=True, lock=False) as database:
                # Touching a page beyond the end of the file would kill the process.
                if file.stat().st_size < (database.info()["last_pgno"] + 1) * database.stat()["psize"]:
                    raise self._unreadable("it is truncated; copy or make it again")
                with database.begin() as transaction:
                    yield transaction
        except (lmdb.Error, OSError) as error:
            raise self._unreadable(str(error).removeprefix(f"{file}: ")) from error


class LevelDB(Database):
    def keys(self) -> Iterator[bytes]:
        with self._reading() as database:
            yield from database.iterator(include_value=False, fill_cache=False)

    def values(self, first_row: int = 0) -> Iterator[bytes]:
        with self._reading() as database:
            yield from islice(database.iterator(include_key=False, fill_cache=False), first_row, None)

    def look_up(self, keys: Sequence[bytes]) -> Iterator[bytes]:
        with self._reading() as database:
            yield from map(database.get, keys)

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        """LevelDB locks and rewrites what it opens, so it gets a private folder of links to the tables."""
        plyvel = import_plyvel()
        try:
            with tempfile.TemporaryDirectory(prefix="caffe-leveldb-") as private:
                for file in filter(Path.is_file, self.path.iterdir()):
                    if file.suffix in (".ldb", ".sst"):
                        Path(private, file.name).symlink_to(file.resolve())
                    else:
                        shutil.copyfile(file, Path(private, file.name))
                with plyvel.DB(private, max_open_files=100) as database:
                    yield database
        except (plyvel.Error, OSError) as error:
            raise self._unreadable(error) from error


def find_database(path: Path) -> Database:
    """The backend is told from the files."""
    if (path / "CURRENT").exists():
        return LevelDB(path)
    if (path / "data.mdb").exists() or path.is_file():
        return LMDB(path)
    fact = "is neither an LMDB, which holds data.mdb, nor a LevelDB" if path.exists() else "does not exist"
    raise FileError(f"{quote(str(path))} {fact}")


def import_plyvel() -> ModuleType:
    try:
        import plyvel
    except ImportError as error:
        raise FileError("LevelDB needs plyvel: pip install plyvel") from error
    module: ModuleType = plyvel
    return module
