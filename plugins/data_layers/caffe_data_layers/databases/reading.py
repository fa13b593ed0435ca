"""Reading LMDB and LevelDB in the order of their keys, without writing to them or holding them in memory."""

import shutil
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from caffe_core import FileError, quote
from caffe_data_layers.databases.leveldb_logs import check_logs
from caffe_data_layers.databases.lmdb_tree import Tree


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
    def keys(self) -> Iterator[bytes]:
        with self._reading() as tree:
            yield from (key for key, _ in tree.records())

    def values(self, first_row: int = 0) -> Iterator[bytes]:
        with self._reading() as tree:
            yield from (tree.read(value) for _, value in islice(tree.records(), first_row, None))

    def look_up(self, keys: Sequence[bytes]) -> Iterator[bytes]:
        with self._reading() as tree:
            yield from (tree.read(tree.find(key)) for key in keys)

    @contextmanager
    def _reading(self) -> Iterator[Tree]:
        try:
            with (self.path / "data.mdb" if self.path.is_dir() else self.path).open("rb") as file:
                yield Tree(file)
        except (struct.error, OverflowError) as error:
            raise self._unreadable("it is damaged") from error
        except (ValueError, OSError) as error:
            raise self._unreadable(getattr(error, "strerror", error)) from error


class LevelDB(Database):
    def keys(self) -> Iterator[bytes]:
        return (cursor.key() for cursor in self._walk())

    def values(self, first_row: int = 0) -> Iterator[bytes]:
        return (cursor.value() for cursor in islice(self._walk(), first_row, None))

    def look_up(self, keys: Sequence[bytes]) -> Iterator[bytes]:
        with self._reading() as database:
            yield from (database.get(key, verify_checksums=True) for key in keys)

    def _walk(self) -> Iterator[Any]:
        """A cursor at each record in turn. plyvel's usual iterator takes damage at the end for the end."""
        with self._reading() as database, database.raw_iterator(verify_checksums=True, fill_cache=False) as cursor:
            cursor.seek_to_first()
            while cursor.valid():
                yield cursor
                cursor.next()

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        """LevelDB locks and rewrites what it opens, so it gets a private folder of links to the tables."""
        plyvel = import_plyvel()
        try:
            check_logs(self.path)
            with tempfile.TemporaryDirectory(prefix="caffe-leveldb-") as private:
                for file in filter(Path.is_file, self.path.iterdir()):
                    if file.suffix in (".ldb", ".sst"):
                        Path(private, file.name).symlink_to(file.resolve())
                    else:
                        shutil.copyfile(file, Path(private, file.name))
                with plyvel.DB(private, max_open_files=100, paranoid_checks=True) as database:
                    yield database
        except (plyvel.Error, OSError, ValueError) as error:
            raise self._unreadable(leveldb_reason(error)) from error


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


def leveldb_reason(error: Exception) -> str:
    """plyvel gives its messages as bytes."""
    first = error.args[0] if error.args else None
    return first.decode(errors="replace") if isinstance(first, bytes) else str(error)
