"""Times a training step, data loading included, beside BVLC Caffe and a loop written by hand in PyTorch."""

import argparse
import os
import re
import tempfile
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import bvlc_worker
from benchmarks.timing import Timer, print_header, print_row, race, timer
from benchmarks.training_nets import NETS, TrainingNet
from benchmarks.zoo import SHARED
from caffe_data_layers.databases import datum
from caffe_data_layers.databases.writing import new_database
from caffe_training import Solver

SCALE, RATE, MOMENTUM, DECAY = 1 / 256, 0.001, 0.9, 0.0005


def write_solver(net: TrainingNet, folder: Path, images: Tensor, labels: Tensor, repeats: int = 1) -> Path:
    with new_database(folder / "lmdb", "lmdb") as put:
        for row in range(repeats * len(images)):
            put(b"%08d" % row, datum.from_array(images[row % len(images)].numpy(), int(labels[row % len(images)])))
    (folder / "solver.prototxt").write_text(f"""
        base_lr: {RATE} momentum: {MOMENTUM} weight_decay: {DECAY} lr_policy: "fixed" random_seed: 1
        net_param {{
          layer {{ name: "data" type: "Data" top: "data" top: "label" transform_param {{ scale: {SCALE} }}
                   data_param {{ source: "{folder / "lmdb"}" backend: LMDB batch_size: {net.batch} }} }}
          {" ".join(net.layers())}
          layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }}
        }}""")
    return folder / "solver.prototxt"


def by_hand(net: TrainingNet, images: Tensor, labels: Tensor, device: torch.device) -> Timer:
    """Its batches lie ready in memory, which flatters it."""
    model = net.by_hand().to(device)
    optimiser = torch.optim.SGD(model.parameters(), RATE, MOMENTUM, weight_decay=DECAY)
    images, labels = (each.pin_memory() if device.type == "cuda" else each for each in (images, labels))
    batches = cycle(zip(images.split(net.batch), labels.split(net.batch), strict=True))

    def step() -> None:
        pixels, classes = (each.to(device, non_blocking=True) for each in next(batches))
        optimiser.zero_grad()
        functional.cross_entropy(model(pixels * SCALE), classes).backward()
        optimiser.step()

    return timer(step, torch.get_device_module(device).synchronize)


def sample(net: TrainingNet) -> tuple[Tensor, Tensor]:
    random, rows = np.random.default_rng(0), 32 * net.batch
    images = random.integers(256, size=(rows, *net.image), dtype=np.uint8)
    return torch.from_numpy(images), torch.from_numpy(random.integers(10, size=rows))


def compare(name: str, arguments: argparse.Namespace) -> None:
    net, device = replace(NETS[name], batch=arguments.batch or NETS[name].batch), torch.device(arguments.device)
    images, labels = sample(net)
    with tempfile.TemporaryDirectory() as scratch:
        path = write_solver(net, Path(scratch), images, labels)
        ours = timer(Solver(path, device=device).step, torch.get_device_module(device).synchronize)
        launcher = arguments.shared / "tools/reference-caffe"
        with bvlc_worker("bvlc_solver.py", [path], arguments.threads, launcher) as bvlc:
            timers = {"ours": ours, "hand": by_hand(net, images, labels, device)} | ({"bvlc": bvlc} if bvlc else {})
            speeds = {name: 1000 / ms for name, ms in race(timers, arguments.rounds, 0.5).items()}
    lead = speeds["ours"] / speeds["bvlc"] if bvlc else None
    print_row(name, net.batch, speeds.get("bvlc"), speeds["hand"], speeds["ours"], lead)


def watch_memory(name: str, megabytes: int) -> None:
    """Prints the process's peak memory through one epoch of a database of this size."""
    net = NETS[name]
    images, labels = sample(net)
    repeats = max(1, (megabytes << 20) // images.nbytes)
    with tempfile.TemporaryDirectory() as scratch:
        path = write_solver(net, Path(scratch), images, labels, repeats)
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of writing the database
        solver = Solver(path)
        print_header("Iteration", "Peak resident memory, MiB")
        for _ in range(8):
            solver.step(repeats * len(images) // net.batch // 8)
            peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
            print_row(solver.iteration, int(peak) >> 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=list(NETS), help=f"of {', '.join(NETS)}")
    parser.add_argument("--batch", type=int, help="in place of each net's own")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="on a CPU, also the cores that everything shares")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--memory", type=int, metavar="MIB", help="watch memory instead, on a database of this size")
    parser.add_argument("--shared", type=Path, default=SHARED, help="the folder that holds tools/")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.backends.cudnn.allow_tf32 = False  # true fp32 for the hand-written loop too
    if arguments.memory:
        watch_memory(arguments.nets[0], arguments.memory)
        return
    if arguments.device == "cpu":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-arguments.threads :])
    print_header("Net", "Batch", "BVLC Caffe, steps/s", "PyTorch by hand", "caffe-core", "Times Caffe")
    for name in arguments.nets:
        compare(name, arguments)


if __name__ == "__main__":
    main()
