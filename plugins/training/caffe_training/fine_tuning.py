"""Starting from another run's weights."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from caffe_core import CaffeError, Net, StrPath, WeightReport, WeightsError


@dataclass(frozen=True)
class Transfer:
    """What a file of weights did for the train net, by layer name."""

    file: str
    loaded: tuple[str, ...]
    unused: tuple[str, ...]
    """In the file, but not in the net."""
    unfilled: tuple[str, ...]
    """In the net, but not in the file."""
    mismatched: tuple[CaffeError, ...]
    """In both, but left on their fillers for these reasons."""

    def lines(self) -> list[str]:
        groups = {"Loaded": self.loaded, "Unused": self.unused, "Unfilled": self.unfilled}
        return [
            f"Finetuning from {self.file}",
            *(f"{title} ({len(names)}): {', '.join(names) or 'none'}" for title, names in groups.items()),
            *(f"Started afresh: {error.place.layer}: {error.fact}" for error in self.mismatched),
        ]


def transfer(path: StrPath, nets: Sequence[Net], *, reinit_mismatched: bool) -> Transfer:
    """Loads the file into the train net, which comes first, and into the layers that only a test net has."""
    train, *tests = nets
    report, mismatched = _load(train, path, reinit_mismatched)
    for net in tests:
        if not net.params.keys().isdisjoint(report.skipped):
            net.load_weights(path, skip=train.params.keys())
    afresh = {error.place.layer for error in mismatched}
    unused, unfilled = (tuple(name for name in names if name not in afresh) for names in (report.skipped, report.unset))
    return Transfer(os.fspath(path), report.loaded, unused, unfilled, mismatched)


def _load(net: Net, path: StrPath, reinit_mismatched: bool) -> tuple[WeightReport, tuple[CaffeError, ...]]:
    try:
        return net.load_weights(path), ()
    except WeightsError as error:
        if any(problem.place.layer is None for problem in error.problems):
            raise
        if not reinit_mismatched:
            error.problems[-1].fact += "; --reinit-mismatched starts such layers afresh"
            raise
        return net.load_weights(path, skip=[str(problem.place.layer) for problem in error.problems]), error.problems
