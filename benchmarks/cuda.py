"""Times a forward pass on a GPU beside the same net as eager PyTorch modules, and beside torch.compile.

Every contender starts from a batch on the device, runs at the same precision, and is waited for after each call.
"""

import argparse
import itertools
import multiprocessing
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from shutil import copy
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

import caffe_core
from benchmarks import zoo
from benchmarks.eager import as_eager_module
from benchmarks.timing import print_header, print_row, race, timer

MODELS = ["squeezenet_v1_1", "mobilenet_v1", "googlenet", "resnet50"]


def set_torch_precision(precision: str) -> None:
    """For the peers. A net sets its own for each pass."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"


def waited_for(work: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        result = work()
        torch.cuda.synchronize()
        return result

    return run


def seconds_to_settle(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(3):
        work()
    return time.perf_counter() - start


def compare(model: zoo.Model, precision: str, batch: int, compiles: bool, ready: Any, turn: Any) -> list[object]:
    """Prepares beside the other cases, and is then timed alone."""
    try:
        set_torch_precision(precision)
        net = caffe_core.Net(model.prototxt, model.weights, device="cuda", precision=precision)
        dtype = caffe_core.Target(precision=precision).dtype
        ((name, images),) = ((name, torch.from_numpy(array).cuda()) for name, array in model.inputs(batch).items())
        cast, eager = images.to(dtype), as_eager_module(net).to(dtype)

        def calling(module: Callable[[Tensor], Tensor]) -> Callable[[], Any]:
            return waited_for(torch.inference_mode()(lambda: module(cast)))

        contenders = {
            "ours": waited_for(lambda: net.forward(**{name: images})[net.outputs[0]]),
            "eager": calling(eager),
        }
        if compiles:
            contenders["compiled"] = calling(torch.compile(eager, mode="reduce-overhead"))
        settling = {name: seconds_to_settle(work) for name, work in contenders.items() if name != "eager"}
    finally:
        ready.wait()
    with turn:
        torch.backends.cudnn.benchmark = True  # lets the eager modules try each of cuDNN's kernels
        times = race({name: timer(work) for name, work in contenders.items()}, rounds=5, seconds_per_turn=0.04)
        ours, expected = contenders["ours"](), contenders["eager"]().float()
    row = [
        model.name,
        precision,
        batch,
        times["eager"],
        times["ours"],
        times["eager"] / times["ours"],
        settling["ours"],
    ]
    row.append(f"{(ours - expected).abs().max() / expected.max():.0e}")
    return [*row, times.get("compiled"), settling.get("compiled")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    zoo.add_arguments(parser, MODELS)
    parser.add_argument("--precisions", nargs="+", default=["fp32", "fp16"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64])
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    arguments = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as scratch, context.Manager() as manager:
        models = [
            replace(each, weights=Path(copy(each.weights, f"{scratch}/{each.name}"))) for each in zoo.models(arguments)
        ]
        cases = list(itertools.product(models, arguments.precisions, arguments.batches))
        shared = (arguments.compile, manager.Barrier(len(cases)), manager.Lock())
        with context.Pool(len(cases)) as pool:
            rows = pool.starmap(compare, [(*case, *shared) for case in cases], chunksize=1)
    ours = ("caffe-core, ms", "Times eager", "Our set-up, s", "Difference")
    print_header("Model", "Precision", "Batch", "Eager, ms", *ours, "Compiled, ms", "Compiling, s")
    for row in rows:
        print_row(*row)


if __name__ == "__main__":
    main()
