"""Times each standard layer type alone beside BVLC Caffe, on odd sizes: forward, and in training back too."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

import caffe_core
from benchmarks import peers, zoo
from benchmarks.timing import print_header, print_row, race, timer

SIZES = {"small": (1, 22, 13, 11), "large": (32, 38, 29, 31)}

_FILTERS = "convolution_param { num_output: 38 weight_filler { type: 'xavier' } %s }"
_ALONE = "AbsVal BatchNorm Bias BNLL Dropout ELU Exp Log LRN MVN PReLU Reduction ReLU Sigmoid Softmax TanH"
# Each as its type and settings, and the inputs that it reads.
CASES = {
    **{kind: (kind, "", "x") for kind in _ALONE.split()},
    "Accuracy": ("Accuracy", "", "x labels"),
    "ArgMax": ("ArgMax", "argmax_param { axis: 1 }", "x"),
    "Concat": ("Concat", "", "x other"),
    "Convolution 1x1": ("Convolution", _FILTERS % "kernel_size: 1", "x"),
    "Convolution 3x3": ("Convolution", _FILTERS % "kernel_size: 3 pad: 1", "x"),
    "Convolution grouped": ("Convolution", _FILTERS % "kernel_size: 5 stride: 2 group: 2", "x"),
    "Deconvolution": ("Deconvolution", _FILTERS % "kernel_size: 4 stride: 2", "x"),
    "Eltwise MAX": ("Eltwise", "eltwise_param { operation: MAX }", "x other"),
    "Eltwise SUM": ("Eltwise", "", "x other"),
    "EuclideanLoss": ("EuclideanLoss", "", "x other"),
    "Im2col": ("Im2col", "convolution_param { kernel_size: 3 }", "x"),
    "InnerProduct": ("InnerProduct", "inner_product_param { num_output: 101 weight_filler { type: 'xavier' } }", "x"),
    "LRN within": ("LRN", "lrn_param { norm_region: WITHIN_CHANNEL }", "x"),
    "Pooling AVE": ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }", "x"),
    "Pooling MAX": ("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", "x"),
    "Power": ("Power", "power_param { power: 0.7 scale: 2 shift: 1 }", "x"),
    "Scale": ("Scale", "scale_param { bias_term: true }", "x"),
    "SigmoidCrossEntropyLoss": ("SigmoidCrossEntropyLoss", "propagate_down: [true, false]", "x other"),
    "SoftmaxWithLoss": ("SoftmaxWithLoss", "", "x labels"),
    "SPP": ("SPP", "spp_param { pyramid_height: 2 }", "x"),
    "Threshold": ("Threshold", "", "x"),
    "Tile": ("Tile", "tile_param { tiles: 3 }", "x"),
}
NO_GRADIENT = {"Accuracy", "ArgMax", "Threshold"}


def lead(case: str, shape: tuple[int, ...], training: bool, arguments: argparse.Namespace) -> float | None:
    kind, settings, bottoms = CASES[case]
    if training and kind in NO_GRADIENT:
        return None
    random = np.random.default_rng(0)
    inputs = {
        name: random.integers(shape[1], size=(shape[0], 1, *shape[2:])).astype("f4")
        if name == "labels"
        else random.uniform(0.1 if kind in ("Log", "Power") or name == "other" else -1, 1, shape).astype("f4")
        for name in bottoms.split()
    }
    with tempfile.TemporaryDirectory() as scratch:
        model = zoo.Model(case, Path(scratch, "net.prototxt"), Path(scratch, "net.caffemodel"), {})
        feeds = (f"input: '{name}' input_shape {{ dim: {list(array.shape)} }}" for name, array in inputs.items())
        layer = f"layer {{ name: 'y' type: '{kind}' bottom: {list(inputs)} top: 'y' {settings} }}"
        model.prototxt.write_text(f"force_backward: true {' '.join(feeds)} {layer}")
        net = caffe_core.Net(model.prototxt, phase="train" if training else "test")
        net.save_weights(model.weights)

        def ours() -> None:
            tops = net.forward(**inputs)
            if training:
                net.backward(**tops)

        launcher = arguments.shared / "tools/reference-caffe"
        with peers.bvlc_caffe(model, inputs, arguments.threads, launcher, training) as bvlc:
            times = race({"ours": timer(ours), "bvlc": bvlc.timer}, 5, 0.02) if bvlc else None
    return times["bvlc"] / times["ours"] if times else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=sorted(CASES))
    parser.add_argument("--shared", type=Path, default=zoo.SHARED, help="the folder that holds tools/")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    columns = [(size, training) for training in (False, True) for size in SIZES]
    print_header(
        "Times as fast as BVLC Caffe", *(f"{'Training' if both else 'Inference'}, {size}" for size, both in columns)
    )
    for case in arguments.cases:
        print_row(case, *(lead(case, SIZES[size], training, arguments) for size, training in columns))


if __name__ == "__main__":
    main()
