"""Times the way from a model's files to its first result, and its peak memory, in a new process each time.

Imports are left out, ours of the model's layer modules too.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import peers, zoo
from benchmarks.timing import print_header, print_row

_MEASURE = """
import re, sys, time, numpy
prototxt, weights, inputs = sys.argv[1], sys.argv[2], dict(numpy.load(sys.argv[3]))
def memory(kind): return int(re.search(kind + r":\\s*(\\d+)", open("/proc/self/status").read()).group(1)) << 10
{imports}
loaded = before = memory("VmRSS")
start = time.perf_counter()
{work}
print(time.perf_counter() - start, loaded - before, memory("VmHWM") - before)
"""

_CONTENDERS = {
    "bvlc": (
        "import caffe",
        """net = caffe.Net(prototxt, caffe.TEST, weights=weights)
for name in inputs: net.blobs[name].reshape(*inputs[name].shape)
net.forward(**inputs)""",
    ),
    "opencv": (
        "import cv2; cv2.setNumThreads(1)",
        """net = cv2.dnn.readNetFromCaffe(prototxt, weights)
for name in inputs: net.setInput(inputs[name], name)
net.forward(net.getUnconnectedOutLayersNames())""",
    ),
    "ours": (
        "import torch, caffe_core; torch.set_num_threads(1); caffe_core.Net, caffe_core.read_graph(prototxt)",
        'net = caffe_core.Net(prototxt, weights); loaded = memory("VmHWM"); net.forward(**inputs)',
    ),
}


def measure(name: str, model: zoo.Model, inputs: Path, launcher: Path) -> tuple[float, ...]:
    """Milliseconds, and the peak bytes above the imports after loading and after the first pass. Empty if it fails."""
    imports, work = _CONTENDERS[name]
    python = [launcher, "python"] if name == "bvlc" else [sys.executable]
    command = [*python, "-c", _MEASURE.format(imports=imports, work=work), model.prototxt, model.weights, inputs]
    done = subprocess.run(
        list(map(str, command)), env=peers.bvlc_environment(1), capture_output=True, text=True, check=name == "ours"
    )
    if done.returncode:
        return ()
    seconds, loaded, peak = map(float, done.stdout.split()[-3:])
    return 1000 * seconds, loaded, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    zoo.add_arguments(parser, zoo.FAMOUS)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    launcher, leads = arguments.shared / "tools/reference-caffe", []
    names = [name for name in _CONTENDERS if name != "bvlc" or launcher.exists()]
    memory = ("File, MiB", "Our peak in loading", "With the first pass")
    print_header("Model", "BVLC Caffe, ms", "OpenCV, ms", "caffe-core, ms", "Times the faster", *memory)
    for model in zoo.models(arguments):
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(inputs := Path(scratch, "inputs.npz"), allow_pickle=False, **model.inputs(1))
            turns = [{name: measure(name, model, inputs, launcher) for name in names} for _ in range(arguments.rounds)]
        times = {name: statistics.median(turn[name][0] for turn in turns) for name in names if turns[0][name]}
        leads.append(min(time for name, time in times.items() if name != "ours") / times["ours"])
        sizes = (model.weights.stat().st_size, *(max(turn["ours"][at] for turn in turns) for at in (1, 2)))
        print_row(model.name, *map(times.get, _CONTENDERS), leads[-1], *(size / 2**20 for size in sizes))
    print_row("geometric mean", "", "", "", statistics.geometric_mean(leads), "", "", "")


if __name__ == "__main__":
    main()
