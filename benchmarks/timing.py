"""Times contenders turn about, so that a noisy machine slows them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

Timer = Callable[[int], float]
"""Does its work so many times, and returns the seconds that this took."""


def timer(work: Callable[[], object], wait: Callable[[], object] = lambda: None) -> Timer:
    """`wait` returns once work that was queued on a device is done."""

    def run(times: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(times):
            work()
        wait()
        return time.perf_counter() - start

    return run


def race(
    timers: Mapping[str, Timer], rounds: int = 9, seconds_per_turn: float = 0.1, rest: float = 0
) -> dict[str, float]:
    """Each contender's median milliseconds a call, after a warm-up. `rest` lets another's threads stop spinning."""
    for run in timers.values():
        run(3)
    calls = {name: max(1, round(seconds_per_turn / run(1))) for name, run in timers.items()}

    def turn(name: str) -> float:
        time.sleep(rest)
        return timers[name](calls[name]) / calls[name]

    turns = [{name: turn(name) for name in timers} for _ in range(rounds)]
    return {name: 1000 * statistics.median(each[name] for each in turns) for name in timers}


def print_row(*cells: object) -> None:
    """One row of a Markdown table, with a dash for None."""
    print(f"| {' | '.join(map(_as_text, cells))} |", flush=True)


def _as_text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.3g}" if cell < 999 else f"{cell:.0f}"
    return "-" if cell is None else str(cell)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))
