"""How a solver tells what it does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caffe_training.scores import Score
    from caffe_training.solver import Solver


@dataclass(frozen=True)
class Display:
    iteration: int
    loss: float
    """Averaged over `average_loss` iterations, and over the ranks."""
    rate: float
    scores: Sequence[Score]


@dataclass(frozen=True)
class TestResult:
    iteration: int
    net: int
    loss: float
    scores: Sequence[Score]


class Observer:
    """Override what you want to hear of, and append it to `solver.observers`. Only the first rank reports."""

    def started(self, solver: Solver) -> None:
        """`solve` begins."""

    def progressed(self, iteration: int, loss: float) -> None:
        """The solver has looked at the loss, as it does every `look_interval` iterations."""

    def displayed(self, display: Display) -> None:
        """Every `display` iterations."""

    def testing(self, iteration: int, net: int) -> None:
        """A test net is about to run."""

    def tested(self, result: TestResult) -> None:
        """It has run."""

    def snapshotted(self, weights: Path, state: Path) -> None:
        """Both files are whole."""

    def ended(self, iteration: int, loss: float) -> None:
        """The loss of the final weights, if `display` divides `max_iter`."""

    def finished(self, *, early: bool) -> None:
        """`solve` is about to return."""
