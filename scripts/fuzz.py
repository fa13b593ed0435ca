"""Fuzzes a reader of users' files, which may raise nothing but `CaffeError`. Needs `pip install atheris`.

python scripts/fuzz.py TARGET -max_total_time=120      # further flags are libFuzzer's
python scripts/fuzz.py TARGET crash-FILE               # runs one input again
"""

import contextlib
import math
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import atheris
import numpy as np

import caffe_core
from caffe_binary_hash import HashIndex
from caffe_data_layers.databases import datum
from caffe_data_layers.databases.reading import find_database
from caffe_data_layers.databases.writing import new_database
from caffe_training.solverstate import SolverState, read_state, write_state

CORPUS = Path(__file__).parents[1] / "tests/corpus"
NET = caffe_core.parse_prototxt("""
    input: "x" input_shape { dim: [1, 2] }
    layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 3 } }""")
NUMBERS = (b"0", b"1", b"2", b"3", b"-1", b"-2", b"5", b"33", b"2147483647", b"4294967296", b"1e38", b"nan", b"inf")


def prototxts(_: Path) -> Iterator[bytes]:
    for group in ("layers", "nets", "forks"):
        with zipfile.ZipFile(CORPUS / f"{group}.zip") as archive:
            yield from (archive.read(name) for name in archive.namelist() if name.endswith(".prototxt"))


def weights(path: Path) -> Iterator[bytes]:
    caffe_core.Net(NET).save_weights(path)
    yield path.read_bytes()


def state(path: Path) -> Iterator[bytes]:
    write_state(path, SolverState(7, "net.caffemodel", 1, [np.ones((3, 2), np.float32)], [b"bookmark"]))
    yield path.read_bytes()


def database(path: Path) -> Iterator[bytes]:
    with new_database(path.with_name("database"), "lmdb") as put:
        for label in range(3):
            put(b"%08d" % label, datum.from_array(np.ones((1, 2, 2), np.uint8), label))
    yield (path.with_name("database") / "data.mdb").read_bytes()


def index(path: Path) -> Iterator[bytes]:
    hashes = HashIndex(bits=12)
    hashes.add(np.eye(3, 12, dtype=bool), np.ones((3, 2)), ["a", "b", "c"])
    hashes.save(path)
    yield path.read_bytes()


def run_net(path: Path) -> None:
    graph = caffe_core.read_graph(path)
    shapes = [*graph.shapes.values(), *(spec.shape for spec in graph.weights.values())]
    # A layer without bottoms may read or write the files that it names.
    if all(node.bottoms and node.tops for node in graph.nodes) and all(math.prod(shape) < 1e5 for shape in shapes):
        caffe_core.Net(path).forward()


def read_records(path: Path) -> None:
    for record in find_database(path).values():
        datum.to_array(datum.parse(record))


def mutate_lines(data: bytes, largest: int, seed: int) -> bytes:
    """Keeps the syntax whole, so that most inputs get as far as the layers."""
    generator, lines = np.random.default_rng(seed), data.split(b"\n")
    at, other = generator.integers(len(lines), size=2)
    renumbered = lines[at].rpartition(b" ")[0] + b" " + NUMBERS[generator.integers(len(NUMBERS))]
    lines[at] = (b"", lines[at] + lines[other], renumbered, renumbered)[generator.integers(4)]
    return b"\n".join(lines)[:largest]


# The file's name, what makes sound files of its kind, and the reader.
TARGETS: dict[str, tuple[str, Callable[[Path], Iterator[bytes]], Callable[[Path], object]]] = {
    "text": ("net.prototxt", prototxts, caffe_core.read_graph),
    "net": ("net.prototxt", prototxts, run_net),
    "caffemodel": ("net.caffemodel", weights, lambda path: caffe_core.Net(NET, path)),
    "hdf5": ("net.h5", weights, lambda path: caffe_core.Net(NET, path)),
    "state": ("net.solverstate", state, read_state),
    "hdf5-state": ("net.solverstate.h5", state, read_state),
    "lmdb": ("data.mdb", database, read_records),
    "index": ("index.npz", index, HashIndex.load),
}


def main(target: str = "", *flags: str) -> None:
    if target not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets are {', '.join(TARGETS)}.")
    name, make_seeds, read = TARGETS[target]
    path = Path(tempfile.mkdtemp(prefix="caffe-fuzz-"), name)

    def attempt(data: bytes) -> None:
        path.write_bytes(data)
        with contextlib.suppress(caffe_core.CaffeError):
            read(path)

    (seeds := path.with_name("seeds")).mkdir()
    for number, seed in enumerate(make_seeds(path)):
        (seeds / str(number)).write_bytes(seed)
        attempt(seed)  # imports the plugins that it needs
    for module in [module for name, module in sys.modules.items() if name.startswith("caffe_")]:
        instrument(vars(module), module.__name__)
    inputs = [str(seeds)] if all(flag.startswith("-") for flag in flags) else []
    atheris.Setup(
        [sys.argv[0], *flags, *inputs], attempt, **({"custom_mutator": mutate_lines} if target == "net" else {})
    )
    atheris.Fuzz()


def instrument(members: dict[str, object], module: str) -> None:
    """Only our own functions guide the search: instrumenting torch would take minutes."""
    for member in members.values():
        if getattr(member, "__module__", None) == module:
            if isinstance(member, type):
                instrument(dict(vars(member)), module)
            elif hasattr(member, "__code__"):
                atheris.instrument_func(member)


if __name__ == "__main__":
    main(*sys.argv[1:])
