"""Times a forward pass on the CPU beside OpenCV 4 and BVLC Caffe, turn about, and compares the results."""

import argparse
import statistics
from functools import partial

import numpy as np
import torch

import caffe_core
from benchmarks import peers, zoo
from benchmarks.timing import print_header, print_row, race, timer


def compare(model: zoo.Model, arguments: argparse.Namespace) -> float | None:
    """Prints the model's row, and returns how many times faster we are than the faster peer."""
    inputs, threads = model.inputs(arguments.batch), arguments.threads
    forward = partial(caffe_core.Net(model.prototxt, model.weights, precision=arguments.precision).forward, **inputs)
    with peers.bvlc_caffe(model, inputs, threads, arguments.shared / "tools/reference-caffe") as bvlc:
        contenders = {"bvlc": bvlc, "opencv": peers.opencv(model, inputs, threads)}
        times = race({"ours": timer(forward)} | {name: peer.timer for name, peer in contenders.items() if peer})
    error = None
    if bvlc:
        pairs = zip(forward().values(), bvlc.outputs, strict=True)
        error = max(np.abs(ours.numpy() - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)
    lead = min((times[name] / times["ours"] for name in contenders if name in times), default=None)
    cells = [times.get("bvlc"), times.get("opencv"), times["ours"], lead, error and f"{error:.0e}"]
    print_row(model.name, *("-" if cell is None else cell for cell in cells))
    return lead


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    zoo.add_arguments(parser, zoo.FAMOUS)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--precision", default="fp32", help="ours; the peers run in fp32")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print_header("Model", "BVLC Caffe, ms", "OpenCV, ms", "caffe-core, ms", "Times the faster", "Error against Caffe")
    if leads := [lead for model in zoo.models(arguments) if (lead := compare(model, arguments))]:
        print_row("geometric mean", "", "", "", statistics.geometric_mean(leads), "")


if __name__ == "__main__":
    main()
