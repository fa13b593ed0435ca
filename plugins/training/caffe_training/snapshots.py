"""Where a run's snapshots go, and whether a stored one fits the run."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from caffe_core import FileError, Message, Place, StrPath, WeightsError, find_path, quote
from caffe_training.params import SolverParams
from caffe_training.solverstate import SolverState


@dataclass(frozen=True)
class SnapshotNames:
    prefix: str
    suffix: str
    place: Place

    @classmethod
    def of(cls, solver: Message, params: SolverParams) -> Self:
        """With no prefix it is the solver's path without its extension; a folder gets the solver's name added."""
        own, prefix = os.path.splitext(solver.file or "solver")[0], params.snapshot_prefix
        if os.path.isdir(prefix) or prefix.endswith("/"):
            prefix = os.path.join(prefix, os.path.basename(own))
        place = next(map(solver.place_of, solver.all("snapshot_prefix")), solver.place)
        return cls(prefix or own, ".h5" if params.snapshot_format == "HDF5" else "", place)

    def weights(self, iteration: int) -> Path:
        return Path(f"{self.prefix}_iter_{iteration}.caffemodel{self.suffix}")

    def state(self, iteration: int) -> Path:
        return Path(f"{self.prefix}_iter_{iteration}.solverstate{self.suffix}")

    def latest_state(self) -> Path | None:
        names = (path.name for path in self.state(0).parent.glob("*_iter_*.solverstate*"))
        iterations = sorted(iteration for name in names if (iteration := iteration_in(name)) is not None)
        return next(filter(Path.exists, map(self.state, reversed(iterations))), None)

    def check_writable(self) -> None:
        folder = self.state(0).parent
        try:
            with tempfile.TemporaryFile(dir=folder):
                pass
        except OSError as error:
            advice = "make that folder, or change" if isinstance(error, FileNotFoundError) else "change"
            fact = f"cannot write snapshots into {quote(str(folder))}: {error.strerror}; {advice} snapshot_prefix"
            raise FileError(fact, self.place) from error


def iteration_in(name: str) -> int | None:
    """The number in the name of a snapshot's file."""
    match = re.search(r"_iter_([0-9]{1,10})\.(caffemodel|solverstate)(\.h5)?$", name)
    return int(match[1]) if match else None


def find_weights(state: SolverState, path: StrPath) -> Path:
    """Where the state says, as in Caffe, or else beside the state, in case the pair has been moved."""
    place = Place(os.fspath(path))
    for candidate in (find_path(state.learned_net, place), Path(path).with_name(Path(state.learned_net).name)):
        if candidate.is_file():
            return candidate
    raise FileError(f"its weights, {quote(state.learned_net)}, are missing; put them beside this file", place)


def check_history(state: SolverState, needed: Sequence[Tensor], path: StrPath) -> None:
    place, advice = Place(os.fspath(path)), "was it written for another net, or by another type of solver?"
    if len(state.history) != len(needed):
        raise WeightsError(f"it has {len(state.history)} history blobs, not {len(needed)}; {advice}", place)
    for index, (found, tensor) in enumerate(zip(state.history, needed, strict=True)):
        if found.squeeze().shape != tuple(size for size in tensor.shape if size != 1):
            raise WeightsError(f"history {index} has shape {found.shape}, not {tuple(tensor.shape)}; {advice}", place)
