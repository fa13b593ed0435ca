"""BVLC Caffe's log lines, to the letter: people parse them by column."""

import os
import sys
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from caffe_core import Net, printable
from caffe_training.observer import Display, Observer, TestResult
from caffe_training.scores import Score
from caffe_training.solver import Solver


def log(origin: str, message: str) -> None:
    """A line of glog's on standard error. `origin` is where Caffe 1.0 writes it from, which some parsers look for."""
    if os.environ.get("GLOG_minloglevel", "0") in ("", "0"):  # noqa: SIM112
        prefix = f"I{datetime.now():%m%d %H:%M:%S.%f} {os.getpid():5} {origin}]"
        print(prefix, printable(message), file=sys.stderr, flush=True)


def score_text(score: Score) -> str:
    weighted = f" (* {score.loss_weight:g} = {score.loss_weight * score.value:g} loss)" if score.loss_weight else ""
    return f"{score.name} = {score.value:g}{weighted}"


class CaffeLog(Observer):
    """Logs a solver's work. `GLOG_minloglevel=1` or more silences it."""

    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        self._last_display = solver.iteration, time.perf_counter()

    def started(self, solver: Solver) -> None:
        self._last_display = solver.iteration, time.perf_counter()
        log("solver.cpp:272", f"Solving {solver.net.graph.name}")
        log("solver.cpp:273", f"Learning Rate Policy: {solver.params.lr_policy}")

    def displayed(self, display: Display) -> None:
        params, (iteration, then) = self._solver.params, self._last_display
        self._last_display = display.iteration, time.perf_counter()
        seconds = self._last_display[1] - then
        speed = f"{(display.iteration - iteration) / (seconds or 1):g} iter/s, {seconds:g}s/{params.display} iters"
        if params.debug_info:
            _log_magnitudes(self._solver.net)
        log("solver.cpp:218", f"Iteration {display.iteration} ({speed}), loss = {display.loss:g}")
        _log_scores("solver.cpp:237", "Train", display.scores)
        log("sgd_solver.cpp:105", f"Iteration {display.iteration}, lr = {display.rate:g}")

    def testing(self, iteration: int, net: int) -> None:
        log("solver.cpp:330", f"Iteration {iteration}, Testing net (#{net})")

    def tested(self, result: TestResult) -> None:
        if self._solver.params.test_compute_loss:
            log("solver.cpp:384", f"Test loss: {result.loss:g}")
        _log_scores("solver.cpp:397", "Test", result.scores)

    def snapshotted(self, weights: Path, state: Path) -> None:
        kind = "HDF5" if weights.suffix == ".h5" else "binary proto"
        log("solver.cpp:447", f"Snapshotting to {kind} file {weights}")
        log("sgd_solver.cpp:273", f"Snapshotting solver state to {kind} file {state}")

    def ended(self, iteration: int, loss: float) -> None:
        log("solver.cpp:310", f"Iteration {iteration}, loss = {loss:g}")

    def finished(self, *, early: bool) -> None:
        log("solver.cpp:315", "Optimization stopped early." if early else "Optimization Done.")


def _log_scores(origin: str, phase: str, scores: Sequence[Score]) -> None:
    for index, score in enumerate(scores):
        log(origin, f"    {phase} net output #{index}: {score_text(score)}")


def _log_magnitudes(net: Net) -> None:
    """`debug_info`: the mean absolute value of each blob and weight, and then of their gradients."""
    for direction, part, nodes in (("Forward", "data", net.graph.nodes), ("Backward", "diff", net.graph.nodes[::-1])):
        for node in nodes:
            blobs = {f"top blob {top.name}": net.blobs[top.name] for top in node.tops if top.name in net.blobs}
            blobs |= {f"param blob {index}": net.weights[use.value] for index, use in enumerate(node.weights)}
            for what, blob in blobs.items():
                size = float(getattr(blob, part).abs().mean())
                log("net.cpp:591", f"    [{direction}] Layer {node.name}, {what} {part}: {size:g}")
