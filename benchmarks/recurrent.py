"""Times LSTM and RNN on the CPU beside torch.nn.LSTM and BVLC Caffe, turn about."""

import argparse
import itertools
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

import caffe_core
from benchmarks.peers import bvlc_environment
from benchmarks.timing import Timer, print_header, print_row, race, timer
from benchmarks.zoo import SHARED

SIZES = [(100, 1, 128, 256), (100, 16, 128, 256), (50, 64, 512, 512)]


@dataclass(frozen=True)
class Case:
    kind: str
    reset_chance: float
    backward: bool
    size: tuple[int, int, int, int]
    """T, N, the input's width and H."""

    def prototxt(self, source: str, settings: str = "") -> str:
        """`source` is the type of the layer that gives x and cont."""
        steps, streams, width, hidden = self.size
        block = {"Input": "input_param", "DummyData": "dummy_data_param"}[source]
        return f"""
            force_backward: true
            layer {{ name: "source" type: "{source}" top: "x" top: "cont" {block} {{ {settings}
                     shape {{ dim: [{steps}, {streams}, {width}] }} shape {{ dim: [{steps}, {streams}] }} }} }}
            layer {{ name: "timed" type: "{self.kind}" bottom: "x" bottom: "cont" top: "y" loss_weight: 1
                     recurrent_param {{ num_output: {hidden} weight_filler {{ type: "xavier" }} }} }}"""


def ours(case: Case) -> Timer:
    """A whole call of the net, with its copies in and out."""
    definition = caffe_core.parse_prototxt(case.prototxt("Input"))
    net = caffe_core.Net(definition, phase="train" if case.backward else "test")
    x, cont = torch.randn(case.size[:3]), (torch.rand(case.size[:2]) >= case.reset_chance).float()

    def work() -> None:
        net.forward(x=x, cont=cont)
        if case.backward:
            net.backward()

    return timer(work)


def torch_lstm(case: Case) -> Timer:
    lstm, x = torch.nn.LSTM(*case.size[2:]), torch.randn(case.size[:3], requires_grad=True)

    def work() -> None:
        with torch.set_grad_enabled(case.backward):
            y, _ = lstm(x)
        if case.backward:
            y.backward(torch.ones_like(y))

    return timer(work)


def bvlc_caffe(case: Case, launcher: Path, threads: int, times: int) -> float:
    """The layer alone, as `caffe time` reports it. Caffe does the same work with resets and without."""
    fillers = 'data_filler { type: "gaussian" } data_filler { type: "constant" value: 1 }'
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "net.prototxt")
        model.write_text(case.prototxt("DummyData", fillers), encoding="utf-8")
        log = subprocess.run(
            [launcher, "caffe", "time", f"-model={model}", f"-iterations={times}", "-logtostderr"],
            env=bvlc_environment(threads) | {"GLOG_minloglevel": "0"},
            capture_output=True,
            text=True,
            check=True,
        ).stderr
    forward, backward = map(float, re.findall(r"timed\s+(?:forward|backward): (\S+) ms", log))
    return times * (forward + backward * case.backward) / 1000


def compare(case: Case, arguments: argparse.Namespace) -> None:
    timers, launcher = {"ours": ours(case)}, arguments.shared / "tools/reference-caffe"
    if case.kind == "LSTM" and not case.reset_chance:
        timers["torch"] = torch_lstm(case)
    if launcher.exists():
        timers["bvlc"] = partial(bvlc_caffe, case, launcher, arguments.threads)
    times = race(timers, arguments.rounds)
    name = f"{case.kind} with resets" if case.reset_chance else case.kind
    passes = "forward, backward" if case.backward else "forward"
    print_row(name, passes, case.size, *map(times.get, ("bvlc", "torch", "ours")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=SHARED, help="the folder that holds tools/reference-caffe")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--resets", type=float, default=0.1, help="the chance of one at each step of each stream")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    print_header("Layer", "Passes", "T, N, in, H", "BVLC Caffe, ms", "torch.nn.LSTM, ms", "caffe-core, ms")
    layers = [("LSTM", 0), ("LSTM", arguments.resets), ("RNN", arguments.resets)]
    for (kind, reset_chance), backward, size in itertools.product(layers, (False, True), SIZES):
        compare(Case(kind, reset_chance, backward, size), arguments)


if __name__ == "__main__":
    main()
