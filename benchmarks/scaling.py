"""Whether time and memory grow in proportion to a net: python -m benchmarks.scaling [FORM ...]

Each net is measured in a new process, in processor time. With ten times the layers, a ratio near 10 is in proportion.
A ratio can be two or three times that, since only the large net sets off the full sweeps of the garbage collector.
"""

import contextlib
import gc
import io
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import caffe_core
from benchmarks.timing import print_header, print_row
from caffe_cli.commands.check import check
from caffe_cli.commands.draw import draw
from caffe_cli.commands.summary import summary

SIZES = (1_000, 10_000)
SHAPE = (1, 4, 4, 4)

_CONVOLUTION = 'convolution_param { num_output: 4 kernel_size: 1 weight_filler { type: "xavier" } }'


def layer(kind: str, name: str, bottoms: list[str], tops: list[str], settings: str = "") -> str:
    return f'layer {{ name: "{name}" type: "{kind}" bottom: {bottoms} top: {tops} {settings} }}'


def chain(count: int) -> Iterator[str]:
    for i in range(count // 2):
        yield layer("Convolution", f"conv{i}", [f"x{i}"], [f"x{i + 1}"], _CONVOLUTION)
        yield layer("ReLU", f"relu{i}", [f"x{i + 1}"], [f"x{i + 1}"])


def fan(count: int) -> Iterator[str]:
    """Every branch reads the input, and one layer reads every branch, through a Dropout that the plan drops."""
    branches = [f"branch{i}" for i in range(count // 2)]
    for name in branches:
        yield layer("Convolution", name, ["x0"], [name], _CONVOLUTION)
        yield layer("Dropout", f"drop_{name}", [name], [name])
    yield layer("Concat", "join", branches, ["join"])


def fusable(count: int) -> Iterator[str]:
    """One run, all of which folds into its convolution."""
    yield layer("Convolution", "conv", ["x0"], ["x1"], _CONVOLUTION)
    for i in range(count - 1):
        yield layer("Bias" if i % 2 else "Scale", f"affine{i}", ["x1"], ["x1"])


def outputs(count: int) -> Iterator[str]:
    tops = [f"copy{i}" for i in range(count)]
    yield layer("Split", "split", ["x0"], tops)
    for name in tops:
        yield layer("TanH", f"tanh_{name}", [name], [f"tanh_{name}"])


FORMS = {form.__name__: form for form in (chain, fan, fusable, outputs)}


def seconds(work: Callable[[], object]) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start = time.process_time()
        work()
        return time.process_time() - start


def measure(form: str, count: int) -> dict[str, float]:
    feed = layer("Input", "input", [], ["x0"], f"input_param {{ shape {{ dim: {list(SHAPE)} }} }}")
    with tempfile.TemporaryDirectory() as folder:
        prototxt, weights = Path(folder, "net.prototxt"), Path(folder, "net.caffemodel")
        prototxt.write_text("\n".join(["force_backward: true", feed, *FORMS[form](count)]))
        nets: list[caffe_core.Net] = []
        return {
            "load": seconds(lambda: nets.append(caffe_core.Net(prototxt))),
            "plan and pass": seconds(lambda: nets[0].forward(x0=torch.ones(SHAPE))),
            "pass": min(seconds(lambda: nets[0].forward(x0=torch.ones(SHAPE))) for _ in range(2)),
            "backward": seconds(
                lambda: nets[0].backward(**{name: nets[0].blobs[name].data for name in nets[0].outputs})
            ),
            "save": seconds(lambda: nets.pop().save_weights(weights)),
            "summary": seconds(lambda: summary(prototxt)),
            "check": seconds(lambda: check(prototxt, weights)),
            "draw": seconds(lambda: draw(prototxt)),
        }


def measure_warm(form: str, count: int) -> dict[str, float]:
    """Milliseconds, and the growth of peak memory, once a tiny net has paid for the imports."""
    torch.set_num_threads(1)
    measure(form, 10)
    gc.freeze()  # or one sweep over torch's modules would outweigh a small job
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    figures = {job: 1000 * time for job, time in measure(form, count).items()}
    return {**figures, "MiB": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024}


def main() -> None:
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for number, form in enumerate(sys.argv[1:] or FORMS):
            small, large = (pool.apply(measure_warm, (form, count)) for count in SIZES)
            if not number:
                print_header("Net", "Layers", *small)
            print_row(form, f"{SIZES[0]:,}", *small.values())
            print_row(form, f"{SIZES[1]:,}", *large.values())
            print_row(form, "ratio", *(large[job] / small[job] if small[job] else "" for job in small))


if __name__ == "__main__":
    main()
