"""Saves the results of many inputs as one array, with a list of which input each row is from."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from caffe_cli import terminal
from caffe_cli.arrays import writing_rows
from caffe_cli.batches import Result
from caffe_cli.detections import detection_rows
from caffe_core import CaffeError, Place, printable, replacing


def row_list(saved: Path) -> Path:
    return saved.with_suffix(".rows.txt")


@contextmanager
def saving(path: Path, detectors: Collection[str]) -> Iterator[Callable[[Result], None]]:
    """A blob among `detectors` gives a row for each detection."""

    def keep(result: Result) -> None:
        ((name, blob),) = result.blobs.items()
        array = np.atleast_1d((detection_rows(blob) if name in detectors else blob).numpy())
        try:
            rows.append(array)
        except CaffeError as error:
            raise error.at(Place(result.name)) from None
        names.extend([printable(result.name) + "\n"] * len(array))

    names: list[str] = []
    with replacing(row_list(path)) as listing, writing_rows(path) as rows:
        yield keep
        listing.write_text("".join(names), encoding="utf-8")
    terminal.say(
        f"Saved an array of {terminal.size_text(rows.shape)} to {path}, and its rows' inputs to {row_list(path)}"
    )
