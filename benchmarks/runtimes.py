"""Times each precision on the CPU beside ONNX Runtime and, where it is installed, OpenVINO, on the exported net."""

import argparse
import logging
import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch

import caffe_core
from benchmarks import peers, zoo
from benchmarks.timing import print_header, print_row, race, timer
from caffe_export import to_onnx

PRECISIONS = ("fp32", "bf16", "int8")
PEERS = ("ONNX Runtime", "OpenVINO", "OpenVINO bf16", "ONNX Runtime int8")


def compare(model: zoo.Model, arguments: argparse.Namespace) -> list[float]:
    """Prints the model's row, and returns each precision's lead over the faster peer in fp32."""
    inputs, threads = model.inputs(arguments.batch), arguments.threads
    nets = {precision: caffe_core.Net(model.prototxt, model.weights, precision=precision) for precision in PRECISIONS}
    nets["int8"].calibrate(inputs)
    with tempfile.TemporaryDirectory() as scratch:
        exported = Path(scratch, "net.onnx")
        to_onnx(nets["fp32"], exported, examples=inputs, fixed=True)
        others = (
            peers.onnx_runtime(exported, inputs, threads),
            peers.openvino(exported, inputs, threads),
            peers.openvino(exported, inputs, threads, "bf16"),
            peers.onnx_runtime(exported, inputs, threads, int8=True),
        )
    timers = {name: peer.timer for name, peer in zip(PEERS, others, strict=True) if peer}
    times = race(timers | {name: timer(partial(net.forward, **inputs)) for name, net in nets.items()}, 7, 0.05)
    leads = [min(times[name] for name in PEERS[:2] if name in times) / times[precision] for precision in PRECISIONS]
    print_row(model.name, *(times.get(name, "-") for name in (*PEERS, *PRECISIONS)), *leads)
    return leads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    zoo.add_arguments(parser, zoo.FAMOUS)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    logging.disable(logging.WARNING)
    print_header(
        "Model, ms", *PEERS, *(f"Our {each}" for each in PRECISIONS), *(f"Lead, {each}" for each in PRECISIONS)
    )
    leads = [compare(model, arguments) for model in zoo.models(arguments)]
    print_row("geometric mean", *[""] * 7, *map(statistics.geometric_mean, zip(*leads, strict=True)))


if __name__ == "__main__":
    main()
