"""The labels by which results are judged."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from caffe_core import FileError, InputError, Place, quote, quote_all, read_text


def labels_from_folders(names: Iterable[str]) -> list[str]:
    """Each image's label is the name of its folder."""
    return [os.path.basename(os.path.dirname(os.path.abspath(name))) for name in names]


class LabelLists:
    """Lines of `path label`, as Caffe's ImageData reads them. A path starts here, or else at the list's folder."""

    def __init__(self, lists: Iterable[Path]) -> None:
        self._from_here: dict[str, set[str]] = defaultdict(set)
        self._from_list: dict[str, set[str]] = defaultdict(set)
        for file in lists:
            for number, line in enumerate(read_text(file).split("\n"), 1):
                match line.strip().rsplit(maxsplit=1):
                    case [name, label]:
                        self._from_here[os.path.abspath(name)].add(label)
                        self._from_list[os.path.abspath(file.parent / name)].add(label)
                    case [word]:
                        raise FileError(f"expected an image and its label, not {quote(word)}", Place(str(file), number))

    def of(self, names: Sequence[str]) -> list[str]:
        known = self._from_list | self._from_here
        if missing := [name for name in names if os.path.abspath(name) not in known]:
            others = f", nor for {len(missing) - 1:,} more" if missing[1:] else ""
            raise InputError(f"--labels has no line for this image{others}", Place(missing[0]))
        return [_only(known[os.path.abspath(name)], name) for name in names]


def _only(labels: set[str], image: str) -> str:
    if len(labels) > 1:
        raise InputError(f"--labels gives this image several labels: {quote_all(sorted(labels))}", Place(image))
    return next(iter(labels))
