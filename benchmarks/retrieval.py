"""Times HashIndex beside faiss, turn about, and measures FashionNet's retrieval on Fashion-MNIST."""

import argparse
import gzip
import importlib
import importlib.util
import multiprocessing
import re
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import caffe_core
from benchmarks.timing import print_header, print_row, race, timer
from caffe_binary_hash import HashIndex
from caffe_binary_hash.scoring import mean_average_precision, precision

FASHION_NET = Path(__file__).parents[1] / "examples/fashion"
K = 10


def random_codes(rows: int, bits: int, seed: int) -> NDArray[np.bool_]:
    return np.random.default_rng(seed).integers(0, 2, (rows, bits), dtype=bool)


def search_megabytes(arguments: argparse.Namespace, queries: int) -> float:
    """How far a first search raises the peak of resident memory. Linux only."""

    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(encoding="ascii"))[0]) * 1024 / 1e6

    torch.set_num_threads(arguments.threads)
    index = HashIndex(arguments.bits)
    index.add(random_codes(arguments.rows, arguments.bits, 0))
    Path("/proc/self/clear_refs").write_text("5", encoding="ascii")  # forgets the peak so far
    before = peak()
    index.search(random_codes(queries, arguments.bits, 1), arguments.k)
    return peak() - before


def speed(arguments: argparse.Namespace) -> None:
    codes, index, peer = random_codes(arguments.rows, arguments.bits, 0), HashIndex(arguments.bits), None
    index.add(codes)
    if importlib.util.find_spec("faiss"):
        faiss = importlib.import_module("faiss")
        faiss.omp_set_num_threads(arguments.threads)
        peer = faiss.IndexBinaryFlat(-(-arguments.bits // 8) * 8)
        peer.add(np.packbits(codes, axis=1))
    print_header("Queries", "faiss, ms", "HashIndex, ms", "HashIndex, MB")
    for count in arguments.queries:
        queries = random_codes(count, arguments.bits, 1)
        searches = {"ours": partial(index.search, queries, arguments.k)}
        if peer:
            searches["faiss"] = partial(peer.search, np.packbits(queries, axis=1), arguments.k)
            np.testing.assert_array_equal(searches["ours"]()[0], searches["faiss"]()[0])
        times = race({name: timer(search) for name, search in searches.items()}, rounds=7)
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            print_row(count, times.get("faiss"), times["ours"], fresh.apply(search_megabytes, (arguments, count)))


def encode(net: caffe_core.Net, folder: Path, part: str) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, features and labels of a part of Fashion-MNIST."""

    def read(name: str, header: int) -> Tensor:
        contents = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(contents), dtype=torch.uint8, offset=header)

    codes, features = [], []
    for batch in read("images-idx3", 16).view(-1, 1, 28, 28).split(100):
        net.forward(data=batch / 256)
        codes.append(net.blobs["code"].data > 0.5)
        features.append(net.blobs["features"].data)
    return torch.cat(codes), torch.cat(features), read("labels-idx1", 8)


def quality(folder: Path) -> None:
    net = caffe_core.Net(FASHION_NET / "deploy.prototxt", FASHION_NET / "fashion.caffemodel")
    codes, features, labels = encode(net, folder, "train")
    queries, query_features, wanted = encode(net, folder, "t10k")
    index = HashIndex(codes.shape[1])
    index.add(codes, features)
    print_header("Search", f"Precision at {K}, %", f"mAP at {K}, %")
    for name, fine in {"codes alone": None, "a pool of 100, ranked by features": query_features}.items():
        relevant = labels[index.search(queries, K, features=fine)[1]] == wanted[:, None]
        print_row(name, *(f"{100 * score(relevant):.2f}" for score in (precision, mean_average_precision)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "quality"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--bits", type=int, default=64)
    parser.add_argument("--queries", type=int, nargs="+", default=[1, 16, 256])
    parser.add_argument("-k", type=int, default=K, help="how many to find for each query, when timing")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="the four .gz files")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.part == "speed":
        speed(arguments)
    else:
        quality(arguments.data)


if __name__ == "__main__":
    main()
