"""Opening users' files, with refusals that say what a file really is, and saving without loss."""

import io
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from caffe_core.errors import FileError, Place, did_you_mean

StrPath = str | os.PathLike[str]

LARGEST_TEXT = 64 << 20
_PIECE = 1 << 20  # a pipe has no size, so it is read piece by piece up to the limit

_IMPOSTORS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|!--|\?xml)": "a web page (HTML); download the raw file",
    rb"PK\x03\x04": "a zip archive (or a PyTorch checkpoint), not a Caffe file; unpack it first",
    rb"\x1f\x8b\x08": "compressed with gzip; unpack it first",
}


@contextmanager
def opened(path: StrPath, limit: int) -> Iterator[io.BufferedIOBase]:
    """A file to read and seek in, unless it is missing, larger than `limit`, or plainly something else."""
    place = Place(os.fspath(path))
    try:
        with open(path, "rb") as given:
            pieces = islice(iter(partial(given.read, _PIECE), b""), limit // _PIECE + 1)
            file = given if os.fstat(given.fileno()).st_size else io.BytesIO(b"".join(pieces))
            head = file.read(1024)
            if file.seek(0, os.SEEK_END) > limit:
                raise FileError(f"the file is larger than the limit of {limit >> 20:,} MiB", place)
            for pattern, what in _IMPOSTORS.items():
                if re.match(pattern, head):
                    raise FileError(f"this is {what}", place)
            file.seek(0)
            yield file
    except FileNotFoundError as error:
        siblings = (sibling.name for sibling in Path(path).parent.glob("*"))
        raise FileError(f"no such file{did_you_mean(Path(path).name, siblings)}", place) from error
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read the file: {getattr(error, 'strerror', error)}", place) from error


def read_bytes(path: StrPath, limit: int) -> bytes:
    """A file's contents, unless it is missing, larger than `limit`, or plainly something else."""
    with opened(path, limit) as file:
        return file.read()


def read_text(path: StrPath) -> str:
    """A UTF-8 file with its line ends made `\\n`. Other bytes survive as surrogates, for comments' sake."""
    contents, place = read_bytes(path, LARGEST_TEXT), Place(os.fspath(path))
    if contents.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise FileError("the file is saved as UTF-16; save it as UTF-8", place)
    text = contents.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n").replace("\r", "\n")
    if re.search(r"(?m)^[^#\n\0-\x08]*[\0-\x08]", text[:4096]):
        raise FileError(
            "expected UTF-8 text, but this is a binary file; if it holds weights, "
            "check the order of the arguments: the prototxt comes first",
            place,
        )
    return text


def find_path(name: str, named_in: Place) -> Path:
    """A path from inside a file: from the working directory, as in Caffe, or else from that file's folder."""
    beside = Path(named_in.file or "").parent / name
    return beside if not os.path.exists(name) and os.path.exists(beside) else Path(name)


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A temporary path to write to. It becomes `path` if the block succeeds; otherwise the old file stays."""
    target = Path(os.path.realpath(path))
    if os.path.exists(path) and not os.path.isfile(path):  # renaming would put a file in the place of /dev/null
        raise FileError("cannot write the file: this names a folder, a device or a pipe", Place(os.fspath(path)))
    temporary = target.parent / f".{secrets.token_hex(4)}.part{target.suffix}"
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise FileError(f"cannot write the file: {error.strerror or error}", Place(os.fspath(path))) from error
    finally:
        if os.path.exists(temporary):
            temporary.unlink()
