"""Times a forward pass on the CPU beside every peer that can run the model, turn about."""

import argparse
import logging
import statistics
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch

import caffe_core
from benchmarks import peers, zoo
from benchmarks.timing import print_header, print_row, race, timer
from caffe_export import to_onnx

CAFFES, RUNTIMES = ("BVLC Caffe", "OpenCV"), ("ONNX Runtime", "OpenVINO")
# With --runtimes come these columns too. A lead is that of one of ours over the fastest of some peers.
EXPORTED = (*RUNTIMES, "OpenVINO bf16", "Our bf16", "ONNX Runtime int8", "Our int8")
LEADS = {
    "fp32 over Caffe and OpenCV": ("Our fp32", CAFFES),
    **{f"{precision} over runtimes": (f"Our {precision}", RUNTIMES) for precision in ("fp32", "bf16", "int8")},
}


def runtimes(net: caffe_core.Net, inputs: peers.Arrays, threads: int) -> dict[str, peers.Peer | None]:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            to_onnx(net, exported := Path(scratch, "net.onnx"), examples=inputs, fixed=True)
        except caffe_core.CaffeError:
            return {}
        return {
            "ONNX Runtime": peers.onnx_runtime(exported, inputs, threads),
            "OpenVINO": peers.openvino(exported, inputs, threads),
            "OpenVINO bf16": peers.openvino(exported, inputs, threads, "bf16"),
            "ONNX Runtime int8": peers.onnx_runtime(exported, inputs, threads, int8=True),
        }


def measure(model: zoo.Model, arguments: argparse.Namespace) -> tuple[dict[str, float], str, str | None]:
    """Each contender's milliseconds; and for our fp32 its share of the peak, and its error against BVLC Caffe."""
    inputs, threads = model.inputs(arguments.batch), arguments.threads
    precisions = ("fp32", "bf16", "int8") if arguments.runtimes else ("fp32",)
    nets = {f"Our {each}": caffe_core.Net(model.prototxt, model.weights, precision=each) for each in precisions}
    exact, others = nets["Our fp32"], {"OpenCV": peers.opencv(model, inputs, threads)}
    if arguments.runtimes:
        nets["Our int8"].calibrate(inputs)
        others |= runtimes(exact, inputs, threads)
    with peers.bvlc_caffe(model, inputs, threads, arguments.shared / "tools/reference-caffe") as bvlc:
        timers = {name: peer.timer for name, peer in (others | {"BVLC Caffe": bvlc}).items() if peer}
        timers |= {name: timer(partial(net.forward, **inputs)) for name, net in nets.items()}
        times = race(timers, 7, rest=0.2 if threads > 1 else 0)
    costs = caffe_core.costs(exact.graph, {name: array.shape for name, array in inputs.items()})
    speed = 2e-6 * sum(cost.multiply_adds for cost in costs.values()) / times["Our fp32"]
    pairs = zip(exact.forward(**inputs).values(), bvlc.outputs, strict=True) if bvlc else ()
    errors = [np.abs(ours.numpy() - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs]
    return times, f"{speed / arguments.peak / threads:.0%}", f"{max(errors):.0e}" if errors else None


def lead(times: Mapping[str, float], ours: str, rivals: tuple[str, ...]) -> float | None:
    return min((times[rival] / times[ours] for rival in rivals if rival in times), default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    zoo.add_arguments(parser, zoo.FAMOUS)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runtimes", action="store_true", help="add the runtimes of ONNX, and lower precisions")
    parser.add_argument("--peak", type=float, default=222, help="the processor's fp32 GFLOP/s, for each thread")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    logging.disable(logging.WARNING)
    columns = (*CAFFES, "Our fp32", *(EXPORTED if arguments.runtimes else ()))
    pairs = dict(list(LEADS.items())[: None if arguments.runtimes else 1])
    print_header("Model, ms", *columns, "Share of peak", "Error", *pairs)
    leads = []
    for model in zoo.models(arguments):
        times, *facts = measure(model, arguments)
        leads.append([lead(times, *pair) for pair in pairs.values()])
        print_row(model.name, *map(times.get, columns), *facts, *leads[-1])
    means = (statistics.geometric_mean(filter(None, each)) if any(each) else None for each in zip(*leads, strict=True))
    print_row("geometric mean", *[""] * (len(columns) + 2), *means)


if __name__ == "__main__":
    main()
