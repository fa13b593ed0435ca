"""What the lower precisions cost: FashionNet's accuracy, and the error of the zoo's models that have real weights."""

import argparse
import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import caffe_core
from benchmarks import zoo
from benchmarks.timing import print_header, print_row

FASHION = Path(__file__).parents[1] / "examples/fashion"
PRECISIONS = ("fp32", "bf16", "int8")
REAL = ["lenet", "mtcnn_pnet", "mtcnn_rnet", "mtcnn_onet", "mtcnn_lnet", "landmark106", "yoloface_50k", "srcnn", "vdsr"]


def read_idx(path: Path, header: int) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def accuracy(precision: str, data: Path) -> float:
    """On the test set, in per cent, calibrated on 256 training images."""
    train, test = (
        read_idx(data / f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28) for part in ("train", "t10k")
    )
    net = caffe_core.Net(FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel", precision=precision)
    net.calibrate(train[:256] / 256)
    found = np.concatenate([net.forward(data=batch / 256)["prob"].argmax(1) for batch in np.split(test, 50)])
    return 100 * float(np.mean(found == read_idx(data / "t10k-labels-idx1-ubyte.gz", 8)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    zoo.add_arguments(parser, [*REAL, "wechat_qr_sr"])
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="as Debian installs it")
    arguments = parser.parse_args()
    print_header("", *PRECISIONS)
    print_row("FashionNet's accuracy, %", *(f"{accuracy(precision, arguments.data):.2f}" for precision in PRECISIONS))
    for model in zoo.models(arguments):
        with np.load(model.prototxt.with_name("arrays.npz")) as arrays:
            recorded = {name: arrays[f"in/{name}"] for name in model.shapes}
        nets = (caffe_core.Net(model.prototxt, model.weights, precision=precision) for precision in PRECISIONS)
        print_row(model.name, *(f"{max(net.calibrate(recorded).values()):.0e}" for net in nets))


if __name__ == "__main__":
    main()
