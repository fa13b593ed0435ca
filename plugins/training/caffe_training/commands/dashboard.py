"""Training on a terminal: a bar with the loss and the time left, and a line for each test and snapshot."""

from pathlib import Path
from typing import Self

from caffe_cli import terminal
from caffe_core import printable
from caffe_training.observer import Observer, TestResult
from caffe_training.solver import Solver

_MOST_SCORES = 8


class Dashboard(Observer):
    def __init__(self, solver: Solver) -> None:
        self._solver, self._bar, self._status = solver, terminal.progress(), "Starting"
        self._task = self._bar.add_task(self._status, total=solver.params.max_iter, completed=solver.iteration)
        self._loss: float | None = None
        self._state: Path | None = None

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.stop()

    def started(self, solver: Solver) -> None:
        where = f"{solver.net.device}" + (f" in {solver.ranks.count} processes" if solver.ranks.count > 1 else "")
        terminal.say(f"Training {printable(solver.net.graph.name) or 'the net'} with {solver.params.rule} on {where}")

    def progressed(self, iteration: int, loss: float) -> None:
        self._loss = loss if self._loss is None else 0.95 * self._loss + 0.05 * loss  # slow enough to read
        self._status = f"loss {self._loss:<#9.4g} lr {self._solver.rate:<9.3g}"
        self._bar.update(self._task, completed=iteration, description=self._status)

    def testing(self, iteration: int, net: int) -> None:
        self._bar.update(self._task, description=f"{'Testing':27}")

    def tested(self, result: TestResult) -> None:
        scores = [f"{printable(score.name)} {score.value:#.4g}" for score in result.scores[:_MOST_SCORES]]
        number = f" {result.net}" if len(self._solver.test_nets) > 1 else ""
        more = ", ..." if len(result.scores) > _MOST_SCORES else ""
        self._bar.update(self._task, description=self._status, refresh=True)
        # The bar makes way for `print`, which it does not for another console.
        print(f"Iteration {result.iteration}, test{number}: {', '.join(scores)}{more}")

    def snapshotted(self, weights: Path, state: Path) -> None:
        self._state = state
        terminal.say(f"Saved {weights}")

    def finished(self, *, early: bool) -> None:
        self._bar.stop()
        if early:
            terminal.say(f"Stopped at iteration {self._solver.iteration}; carry on with -snapshot {self._state}")
