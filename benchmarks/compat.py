"""Times `import caffe` and `caffe.dnn` beside the same pass through caffe_core, or `blobFromImages` beside OpenCV's."""

import argparse
import time
import timeit
from collections.abc import Callable, Mapping
from functools import partial

import cv2
import numpy as np
import torch

import caffe
import caffe_core
from benchmarks import zoo
from benchmarks.timing import print_header, print_row, race
from caffe import dnn

# How many images, their height and width, and the side of the blob.
IMAGE_CASES = [(1, (480, 640), 300), (32, (480, 640), 224), (1, (37, 41), 24), (32, (37, 41), 24)]


def processor_times(work: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The gaps are smaller than what other processes add to the clock on the wall."""
    return race({way: timeit.Timer(each, timer=time.process_time).timeit for way, each in work.items()}, rounds)


def compare_passes(model: zoo.Model, batch: int, rounds: int) -> None:
    ((name, image),) = model.inputs(batch).items()
    core = caffe_core.Net(model.prototxt, model.weights)
    old = caffe.Net(model.prototxt, model.weights, caffe.TEST)
    old.blobs[name].reshape(*image.shape)
    stand_in = dnn.readNetFromCaffe(model.prototxt, model.weights)
    last_layers = stand_in.getUnconnectedOutLayersNames()

    def through_pycaffe() -> None:
        old.blobs[name].data[...] = image
        old.forward()

    def through_dnn() -> None:
        stand_in.setInput(image)
        stand_in.forward(last_layers)

    passes = {"core": lambda: core.forward(**{name: image}), "pycaffe": through_pycaffe, "dnn": through_dnn}
    times = processor_times(passes, rounds)
    others = (f"{times[way]:.3g} ({times[way] / times['core'] - 1:+.1%})" for way in ("pycaffe", "dnn"))
    print_row(model.name, batch, times["core"], *others)


def compare_images(count: int, size: tuple[int, int], side: int, rounds: int) -> None:
    images = list(np.random.default_rng(0).integers(256, size=(count, *size, 3), dtype=np.uint8))
    arguments = images, 1 / 255, (side, side), (104, 117, 123), True
    ways = {"opencv": partial(cv2.dnn.blobFromImages, *arguments), "dnn": partial(dnn.blobFromImages, *arguments)}
    print_row(count, f"{size[0]}x{size[1]} to {side}x{side}", *processor_times(ways, rounds).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    zoo.add_arguments(parser, ["lenet", "mtcnn_rnet", "mtcnn_onet", "squeezenet_v1_1", "resnet50"])
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--images", action="store_true", help="time blobFromImages instead")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    if arguments.images:
        print_header("Images", "Size", "OpenCV, ms", "caffe.dnn, ms")
        for case in IMAGE_CASES:
            compare_images(*case, arguments.rounds)
        return
    print_header("Model", "Batch", "caffe_core, ms", "import caffe, ms", "caffe.dnn, ms")
    for model in zoo.models(arguments):
        for batch in arguments.batch:
            compare_passes(model, batch, arguments.rounds)


if __name__ == "__main__":
    main()
