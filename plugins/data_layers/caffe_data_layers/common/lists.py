"""Text files that list images or other files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from caffe_core import FileError, Place, StrPath, find_path, quote, read_bytes

LARGEST_LIST = 2 << 30


def read_lines(path: StrPath) -> Iterator[tuple[str, int]]:
    """The lines that are not blank, stripped, each with its number."""
    # Not `read_text`: a list of ImageNet's images is past the limit that suits a prototxt.
    contents = read_bytes(path, LARGEST_LIST)
    if b"\0" in contents[:4096]:
        raise FileError("expected a list in UTF-8 text, but this is UTF-16 or a binary file", Place(os.fspath(path)))
    for number, line in enumerate(contents.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if text := line.decode(errors="surrogateescape").strip():
            yield text, number


class ListedImage(NamedTuple):
    name: str
    label: int
    line: int


def read_image_list(path: StrPath) -> list[ListedImage]:
    """On each line a file's name, which may hold spaces, and then its label."""
    images = []
    for text, line in read_lines(path):
        *name, label = text.rsplit(None, 1)
        if not name or not re.fullmatch(r"[-+]?[0-9]{1,9}(\.0*)?", label):
            fact = f"expected an image's name, a space and an integer label, but found {quote(text)}"
            raise FileError(fact, Place(os.fspath(path), line))
        images.append(ListedImage(name[0], int(float(label)), line))
    if not images:
        raise FileError("the list is empty", Place(os.fspath(path)))
    return images


def find_listed(root_folder: str, name: str, named_in: Place) -> Path:
    """Caffe puts the root in front with no separator. Where that names nothing, the root is tried as a folder."""
    joined = find_path(root_folder + name, named_in)
    return find_path(os.path.join(root_folder, name), named_in) if root_folder and not joined.exists() else joined
