"""R-CNN's list of images and of the windows in each."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from caffe_core import FileError, Place, quote
from caffe_data_layers.common.lists import read_lines

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, all inside the box."""


class Window(NamedTuple):
    image: str
    label: int
    overlap: float
    box: Box
    line: int


def read_windows(path: Path) -> Iterator[Window]:
    """For each image `# index path channels height width count`, then `label overlap x1 y1 x2 y2` that many times."""
    words = ((word, number) for text, number in read_lines(path) for word in re.findall(r"^#|\S+", text))
    word, line = "", 0

    def take() -> str:
        nonlocal word, line
        word, line = next(words, ("", line))
        return word

    try:
        while take() == "#":
            int(take())
            image, (*_, count) = take(), [int(take()) for _ in range(4)]
            for _ in range(count):
                label, overlap = int(take()), float(take())
                left, top, right, bottom = (int(take()) for _ in range(4))
                yield Window(image, label, overlap, (left, top, right, bottom), line)
    except ValueError as error:
        found = quote(word) if word else "the end of the file"
        raise FileError(f"expected a number, but found {found}", Place(str(path), line)) from error
    if word:
        raise FileError(f'expected "#" to start an image, but found {quote(word)}', Place(str(path), line))
