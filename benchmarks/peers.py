"""The other ways to run a Caffe model on a CPU. Each gives a timer and its outputs, or None if it cannot run."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks.timing import Timer, timer
from benchmarks.zoo import Model

Arrays = Mapping[str, NDArray[np.float32]]


@dataclass(frozen=True)
class Peer:
    timer: Timer
    outputs: list[NDArray[np.float32]]


def opencv(model: Model, inputs: Arrays, threads: int) -> Peer | None:
    cv2.setNumThreads(threads)

    def forward() -> list[NDArray[np.float32]]:
        for name, array in inputs.items():
            net.setInput(array, name)
        return [np.asarray(output, np.float32) for output in net.forward(last_layers)]

    try:
        net = cv2.dnn.readNetFromCaffe(str(model.prototxt), str(model.weights))
        last_layers = net.getUnconnectedOutLayersNames()
        return Peer(timer(forward), forward())
    except cv2.error:
        return None


@contextmanager
def bvlc_caffe(model: Model, inputs: Arrays, threads: int, launcher: Path) -> Iterator[Peer | None]:
    """`launcher` runs a command in an environment that has BVLC Caffe."""
    if not launcher.exists():
        yield None
        return
    limits = {"OPENBLAS_NUM_THREADS": str(threads), "OMP_NUM_THREADS": str(threads), "GLOG_minloglevel": "3"}
    with tempfile.TemporaryDirectory() as scratch:
        fed, results = Path(scratch, "inputs.npz"), Path(scratch, "outputs.npz")
        np.savez(fed, allow_pickle=False, **inputs)
        script = Path(__file__).with_name("bvlc_worker.py")
        with subprocess.Popen(
            [launcher, "python", script, model.prototxt, model.weights, fed, results],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")} | limits,
            text=True,
        ) as worker:

            def run(times: int) -> float:
                print(times, file=worker.stdin, flush=True)
                return float(next(lines))

            lines = iter(worker.stdout or ())
            yield Peer(run, list(np.load(results).values())) if next(lines, None) else None
