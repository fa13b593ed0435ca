"""Times a forward pass through `import caffe` and `caffe.dnn` beside the same pass through caffe_core, turn about."""

import argparse
import time
import timeit

import torch

import caffe
import caffe_core
from benchmarks import zoo
from benchmarks.timing import print_header, print_row, race
from caffe import dnn


def compare(model: zoo.Model, rounds: int) -> None:
    ((name, image),) = model.inputs(batch=1).items()
    core = caffe_core.Net(model.prototxt, model.weights)
    old = caffe.Net(model.prototxt, model.weights, caffe.TEST)
    old.blobs[name].reshape(*image.shape)
    stand_in = dnn.readNetFromCaffe(model.prototxt, model.weights)

    def through_pycaffe() -> None:
        old.blobs[name].data[...] = image
        old.forward()

    def through_dnn() -> None:
        stand_in.setInput(image)
        stand_in.forward()

    passes = {"core": lambda: core.forward(**{name: image}), "pycaffe": through_pycaffe, "dnn": through_dnn}
    # The gaps are smaller than what other processes add to the clock on the wall.
    times = race({way: timeit.Timer(work, timer=time.process_time).timeit for way, work in passes.items()}, rounds)
    others = (f"{times[way]:.3g} ({times[way] / times['core'] - 1:+.1%})" for way in ("pycaffe", "dnn"))
    print_row(model.name, times["core"], *others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    zoo.add_arguments(parser, ["squeezenet_v1_1", "resnet50"])
    parser.add_argument("--rounds", type=int, default=31)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print_header("Model", "caffe_core, ms", "import caffe, ms", "caffe.dnn, ms")
    for model in zoo.models(arguments):
        compare(model, arguments.rounds)


if __name__ == "__main__":
    main()
