"""A run's numbers as a CSV file, and as curves."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from caffe_core import FileError, Place, StrPath, printable, replacing
from caffe_training.curves import Point, check_can_draw, draw_curves
from caffe_training.observer import Display, Observer, TestResult
from caffe_training.scores import Score
from caffe_training.solver import Solver


class Metrics(Observer):
    """Keeps what is displayed and tested. A resumed run carries on in the CSV file of the run before it.

    Args:
        table: A CSV file with the columns iteration, net, name and value. It grows as the run goes.
        picture: A PNG, SVG or PDF file, drawn again at each snapshot, at each test and at the end.
    """

    def __init__(self, solver: Solver, *, table: StrPath | None = None, picture: StrPath | None = None) -> None:
        self._table, self._picture = (Path(path) if path else None for path in (table, picture))
        self._title = solver.net.graph.name
        self._points = list(_earlier(self._table, solver.iteration)) if self._table else []
        if self._picture:
            check_can_draw(self._picture)
        if self._table:
            with replacing(self._table) as temporary:
                _append(temporary, [Point._fields, *map(_cells, self._points)])

    def displayed(self, display: Display) -> None:
        self._add(display.iteration, "train", {**_by_name(display.scores), "loss": display.loss, "lr": display.rate})

    def tested(self, result: TestResult) -> None:
        self._add(result.iteration, f"test{result.net or ''}", {**_by_name(result.scores), "loss": result.loss})
        self.draw()

    def ended(self, iteration: int, loss: float) -> None:
        self._add(iteration, "train", {"loss": loss})

    def snapshotted(self, weights: Path, state: Path) -> None:
        self.draw()

    def finished(self, *, early: bool) -> None:
        self.draw()

    def draw(self) -> None:
        if self._picture and self._points:
            draw_curves(self._picture, self._points, self._title)

    def _add(self, iteration: int, net: str, values: dict[str, float]) -> None:
        points = [Point(iteration, net, name, value) for name, value in values.items()]
        if self._picture:
            self._points += points
        if self._table:
            try:
                _append(self._table, list(map(_cells, points)))
            except OSError as error:
                raise FileError(f"cannot write the file: {error.strerror}", Place(str(self._table))) from error


def _earlier(table: Path, start: int) -> Iterator[Point]:
    """The rows from before iteration `start`. Any other file is refused, since it may be one that the run reads."""
    if not table.is_file():
        return
    try:
        with table.open(newline="", encoding="utf-8-sig") as file:
            rows = csv.DictReader(file)
            if rows.fieldnames is not None and not set(Point._fields) <= set(rows.fieldnames):
                raise ValueError("the columns are others")
            for row in rows if start else ():
                if row["value"] and int(row["iteration"]) < start:  # a killed run may leave half a row
                    yield Point(int(row["iteration"]), row["net"], row["name"], float(row["value"]))
    except (OSError, ValueError, csv.Error) as error:
        raise FileError(
            "these are not the metrics of an earlier run; choose another name", Place(str(table))
        ) from error


def _by_name(scores: Sequence[Score]) -> dict[str, float]:
    """The elements of an output that has several are numbered."""
    sizes, seen = Counter(score.name for score in scores), Counter[str]()
    values = {}
    for name, value, _ in scores:
        values[f"{name}[{seen[name]}]" if sizes[name] > 1 else name] = value
        seen[name] += 1
    return values


def _cells(point: Point) -> tuple[object, ...]:
    name = printable(point.name)
    as_text = "'" if name.startswith(("=", "+", "-", "@")) else ""  # or a spreadsheet would run it as a formula
    return point.iteration, point.net, as_text + name, f"{point.value:.7g}"


def _append(path: Path, rows: Sequence[Sequence[object]]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
