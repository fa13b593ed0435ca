"""This process's place among those that torchrun starts. They share out files, and never talk."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from caffe_core import ParameterError, quote


@dataclass(frozen=True)
class Rank:
    number: int = 0
    count: int = 1
    on_this_machine: str | None = None

    @classmethod
    def of_this_process(cls) -> Self:
        number, count = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
        if number is None or count is None:
            return cls()
        if not (number.isdecimal() and count.isdecimal() and int(number) < int(count)):
            raise ParameterError(f"RANK must be a number below WORLD_SIZE, not {quote(number)} of {quote(count)}")
        return cls(int(number), int(count), os.environ.get("LOCAL_RANK"))

    def share(self, paths: Sequence[Path]) -> Sequence[Path]:
        """A run of neighbours, so that the ranks' results in their order are those of one process."""
        return paths[len(paths) * self.number // self.count : len(paths) * (self.number + 1) // self.count]

    def file(self, path: Path) -> Path:
        """`features.npy` becomes `features.rank2.npy`, with leading zeros that keep the files in order."""
        digits = len(str(self.count - 1))
        return path if self.count == 1 else path.parent / f"{path.stem}.rank{self.number:0{digits}}{path.suffix}"

    def device(self, device: str) -> str:
        return f"cuda:{self.on_this_machine}" if device == "cuda" and self.on_this_machine else device
