"""Results go to standard output, and all else to standard error. Text from a file is never markup."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.text import Text

from caffe_core import CaffeError, printable

_messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_results = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: object) -> None:
    _messages.print(_plain(message), style="dim")


def warn(message: object) -> None:
    _messages.print(Text.assemble(("warning: ", "bold yellow"), _plain(message)))


def report(error: CaffeError) -> None:
    for problem in error.problems:
        _messages.print(Text.assemble(("error: ", "bold red"), _plain(problem)))


def show(text: object = "", style: str | None = None) -> None:
    _results.print(_plain(text), style=style)


def progress() -> Progress:
    """A bar that appears only on a terminal, and goes when the work is done."""
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    hidden = not _messages.is_terminal
    return Progress(*columns, console=_messages, transient=True, disable=hidden, redirect_stdout=sys.stdout.isatty())


class Table:
    """Aligned columns, printed row by row and never cut short. A heading that starts with `>` aligns to the right."""

    def __init__(self, headings: Sequence[str], widest: Iterable[Sequence[object]]) -> None:
        """`widest` is the rows to come, or any with cells as wide."""
        self._to_the_right = [heading.startswith(">") for heading in headings]
        titles = [heading.removeprefix(">") for heading in headings]
        columns = zip(titles, *widest, strict=True)
        self._widths = [max(cell_len(printable(str(cell))) for cell in column) for column in columns]
        self.add(titles, style="bold")

    def add(self, row: Sequence[object], style: str | None = None) -> None:
        cells = []
        for cell, width, to_the_right in zip(row, self._widths, self._to_the_right, strict=True):
            text = printable(str(cell))
            space = " " * (width - cell_len(text))
            cells.append(space + text if to_the_right else text + space)
        line = "  ".join(cells).rstrip()
        if style and sys.stdout.isatty() and _results.file is sys.stdout:
            _results.print(line, style=style)
        else:
            print(line)  # rich takes a hundred times as long


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], total: Sequence[object] | None = None) -> None:
    printed = Table(headings, [*rows, *filter(None, [total])])
    for row in rows:
        printed.add(row)
    if total:
        printed.add(total, style="bold")


def size_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _plain(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))
