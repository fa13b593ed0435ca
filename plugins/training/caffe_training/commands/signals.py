"""Turns signals into requests to a solver."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caffe_training.solver import Solver


class Effect(StrEnum):
    stop = "stop"
    snapshot = "snapshot"
    none = "none"


@contextmanager
def handling_signals(solver: "Solver", on_interrupt: Effect, on_hangup: Effect) -> Iterator[None]:
    """SIGTERM always snapshots and stops. After a Ctrl-C that stops, a second one does not wait."""
    named = {"SIGINT": on_interrupt, "SIGHUP": on_hangup, "SIGTERM": Effect.stop}
    effects = {getattr(signal, name): effect for name, effect in named.items() if hasattr(signal, name)}

    def handle(number: int, frame: object) -> None:
        effect = effects[number]
        solver.request(snapshot=effect != Effect.none, stop=effect == Effect.stop)
        if number == signal.SIGINT and effect == Effect.stop:
            signal.signal(number, signal.default_int_handler)

    before = {number: signal.signal(number, handle) for number in effects}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
