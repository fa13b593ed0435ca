"""The other ways to run a Caffe model on a CPU. Each gives a timer and its outputs, or None if it cannot run."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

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


def bvlc_environment(threads: int) -> dict[str, str]:
    """Without any setting that would keep OpenBLAS from its best kernels."""
    limits = {"OPENBLAS_NUM_THREADS": str(threads), "OMP_NUM_THREADS": str(threads), "GLOG_minloglevel": "3"}
    return {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")} | limits


@contextmanager
def bvlc_worker(script: str, arguments: Iterable[str | Path], threads: int, launcher: Path) -> Iterator[Timer | None]:
    """Runs a script that says when it is ready, and then times what each line of its input asks for.

    `launcher` runs a command in an environment that has BVLC Caffe.
    """
    if not launcher.exists():
        yield None
        return
    with subprocess.Popen(
        [launcher, "python", Path(__file__).with_name(script), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=bvlc_environment(threads),
        text=True,
    ) as worker:

        def run(times: int) -> float:
            print(times, file=worker.stdin, flush=True)
            return float(next(lines))

        lines = iter(worker.stdout or ())
        yield run if next(lines, None) else None


@contextmanager
def bvlc_caffe(
    model: Model, inputs: Arrays, threads: int, launcher: Path, training: bool = False
) -> Iterator[Peer | None]:
    """In `training` a call goes back too."""
    with tempfile.TemporaryDirectory() as scratch:
        fed, results = Path(scratch, "inputs.npz"), Path(scratch, "outputs.npz")
        np.savez(fed, allow_pickle=False, **inputs)
        arguments = model.prototxt, model.weights, fed, results, "TRAIN" if training else "TEST"
        with bvlc_worker("bvlc_worker.py", arguments, threads, launcher) as run:
            yield Peer(run, [array for _, array in sorted(np.load(results).items())]) if run else None


def onnx_runtime(exported: Path, inputs: Arrays, threads: int, int8: bool = False) -> Peer:
    import onnxruntime
    from onnxruntime import quantization

    if int8:
        batches, quantised = iter([dict(inputs)]), exported.with_suffix(".int8.onnx")
        quantization.quant_pre_process(exported, quantised, skip_symbolic_shape=True)
        samples = SimpleNamespace(get_next=lambda: next(batches, None))
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(quantised, quantised, samples, per_channel=True, activation_type=unsigned)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it slows the next contender
    session = onnxruntime.InferenceSession(quantised if int8 else exported, options, ["CPUExecutionProvider"])
    return Peer(timer(lambda: session.run(None, inputs)), session.run(None, inputs))


def openvino(exported: Path, inputs: Arrays, threads: int, precision: str = "f32") -> Peer | None:
    if not find_spec("openvino"):
        return None
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(exported, "CPU", settings).create_infer_request()
    return Peer(timer(lambda: request.infer(inputs)), list(request.infer(inputs).values()))
