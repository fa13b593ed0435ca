"""Whole jobs on one CPU thread: an image pyramid, a folder of JPEGs, and the memory of passes."""

import argparse
import contextlib
import io
import itertools
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

import caffe_core
from benchmarks import zoo
from benchmarks.timing import Timer, race, timer
from caffe_cli.main import main as caffe
from caffe_cli.preprocessing import Preprocessing


def pyramid(model: zoo.Model) -> None:
    """MTCNN's scales of photographs, down to faces of 20 pixels: all 640 by 480, and then each of a size of its own."""
    random, ours = np.random.default_rng(0), caffe_core.Net(model.prototxt, model.weights)
    theirs = cv2.dnn.readNet(str(model.weights), str(model.prototxt))
    outputs = theirs.getUnconnectedOutLayersNames()

    def levels(height: int, width: int) -> list[NDArray[np.float32]]:
        scales = itertools.takewhile(lambda scale: height * scale >= 12, (0.6 * 0.709**n for n in itertools.count()))
        return [random.random((1, 3, int(height * each), int(width * each)), np.float32) for each in scales]

    def through_opencv(level: NDArray[np.float32]) -> None:
        theirs.setInput(level)
        theirs.forward(outputs)

    def in_turn(
        run: Callable[[NDArray[np.float32]], object], photographs: Sequence[list[NDArray[np.float32]]]
    ) -> Timer:
        coming = itertools.cycle(photographs)
        return timer(lambda: [run(level) for level in next(coming)])

    varied = [levels(480 + step, 640 - 2 * step) for step in random.permutation(np.arange(-60, 60))]
    for kind, photographs in {"one size": [levels(480, 640)], "ever new sizes": varied}.items():
        runs = {"ours": lambda level: ours.forward(data=level), "cv": through_opencv}
        times = race({name: in_turn(run, photographs) for name, run in runs.items()})
        print(f"{model.name}, photographs of {kind}: {times['ours']:.1f} ms each, and OpenCV {times['cv']:.1f} ms")


def folder(model: zoo.Model, count: int = 1000) -> None:
    net, (shape,) = caffe_core.Net(model.prototxt, model.weights), model.shapes.values()
    preprocessing, batch = Preprocessing.from_options(shape), torch.rand(8, *shape[1:])
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{number}.jpg") for number in range(count)]
        for number, path in enumerate(paths):
            coarse = np.random.default_rng(number).integers(256, size=(47, 63, 3), dtype=np.uint8)
            Image.fromarray(coarse).resize((500, 375)).save(path, quality=90)

        def command() -> None:
            quiet = io.StringIO()
            with contextlib.suppress(SystemExit), contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
                caffe(["run", str(model.prototxt), str(model.weights), scratch])

        jobs: list[Callable[[], object]] = [
            lambda: [preprocessing.read(path).pixels.shape for path in paths],
            lambda: [net.forward(data=batch).keys() for _ in range(count // len(batch))],
            command,
        ]
        decoding, alone, whole = np.median([[timer(job)(1) for job in jobs] for _ in range(3)], axis=0)
    print(f"{model.name}, {count} JPEGs: caffe run {whole:.2f} s, decoding alone {decoding:.2f}, the net {alone:.2f}")


def resident(kind: str) -> int:
    """In MiB."""
    return int(re.findall(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10


def peak(model: zoo.Model, batch: int = 32) -> None:
    """Caffe holds every blob at once, so the sum of the blobs is the least that it needs."""
    net, inputs = caffe_core.Net(model.prototxt, model.weights), model.inputs(batch)
    net.forward(**model.inputs(1))
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident("VmRSS")
    for _ in range(3):
        net.forward(**inputs)
    costs = caffe_core.costs(net.graph, {name: array.shape for name, array in inputs.items()})
    blobs = sum(cost.activation_bytes for cost in costs.values()) >> 20
    print(f"{model.name} at batch {batch}: a peak of {resident('VmHWM') - before} MiB, and Caffe's blobs {blobs} MiB")


def growth(model: zoo.Model, calls: int = 10_000) -> None:
    net, random, readings = caffe_core.Net(model.prototxt, model.weights), np.random.default_rng(0), []
    for call in range(1, calls + 1):
        net.forward(data=torch.zeros(1, 3, *map(int, random.integers(12, 100, 2))))
        if call % (calls // 5) == 0:
            readings.append(resident("VmRSS"))
    print(f"{model.name}, {calls} calls of random sizes: MiB resident after each fifth, {readings}")


JOBS: dict[str, tuple[Callable[[zoo.Model], None], str]] = {
    "pyramid": (pyramid, "mtcnn_pnet"),
    "folder": (folder, "squeezenet_v1_1"),
    "peak": (peak, "resnet50"),
    "growth": (growth, "mtcnn_pnet"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    zoo.add_arguments(parser, [])
    arguments = parser.parse_args()
    job, usual = JOBS[arguments.job]
    arguments.models = arguments.models or [usual]
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    for model in zoo.models(arguments):
        job(model)


if __name__ == "__main__":
    main()
