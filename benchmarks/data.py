"""Times the data layers beside BVLC Caffe's, turn about. Pin it to one core, since both read ahead in threads."""

import argparse
import io
import itertools
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

import caffe_core
from benchmarks import peers, zoo
from benchmarks.timing import Timer, print_header, print_row, race, timer
from caffe_data_layers.databases import datum
from caffe_data_layers.databases.writing import new_database

Pixels = NDArray[np.uint8]

RECORDS = {32: 5000, 256: 300}
"""How many images a source holds, by their side."""
BATCHES_AHEAD = 5


def pictures(side: int) -> list[Pixels]:
    """Smooth enough to compress as photographs do."""
    coarse = np.random.default_rng(0).integers(256, size=(RECORDS[side], side // 8, side // 8, 3), dtype=np.uint8)
    return [np.asarray(Image.fromarray(each).resize((side, side))).transpose(2, 0, 1) for each in coarse]


def jpeg(pixels: Pixels) -> bytes:
    Image.fromarray(pixels.transpose(1, 2, 0)).save(contents := io.BytesIO(), "JPEG", quality=90)
    return contents.getvalue()


def database(backend: str, record: Callable[[Pixels], bytes], path: Path, images: Iterable[Pixels]) -> str:
    with new_database(path, backend) as put:
        for row, pixels in enumerate(images):
            put(b"%08d" % row, record(pixels))
    return f'type: "Data" data_param {{ source: "{path}" backend: {backend}'


def hdf5(path: Path, images: list[Pixels]) -> str:
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file["data"], file["label"] = np.array(images, np.float32), np.zeros(len(images), np.float32)
    path.write_text(f"{path}.h5\n")
    return f'type: "HDF5Data" hdf5_data_param {{ source: "{path}"'


def image_list(path: Path, images: list[Pixels]) -> str:
    for row, pixels in enumerate(images):
        Path(f"{path}{row}.jpg").write_bytes(jpeg(pixels))
    path.write_text("".join(f"{path}{row}.jpg 0\n" for row in range(len(images))))
    return f'type: "ImageData" image_data_param {{ source: "{path}"'


SOURCES: dict[str, Callable[[Path, list[Pixels]], str]] = {
    "LMDB": partial(database, "LMDB", partial(datum.from_array, label=0)),
    "LMDB-JPEG": partial(database, "LMDB", lambda pixels: datum.from_file_contents(jpeg(pixels), 0)),
    "LevelDB": partial(database, "LEVELDB", partial(datum.from_array, label=0)),
    "HDF5": hdf5,
    "ImageData": image_list,
}
"""Each stores the images, and returns a layer's fields with its block left open."""


def in_steady_state(run: Timer) -> Timer:
    """First uses up the batches that were read ahead during the other's turn."""

    def drained(times: int) -> float:
        run(BATCHES_AHEAD)
        return run(times * BATCHES_AHEAD) / BATCHES_AHEAD

    return drained


def milliseconds(layers: dict[str, str], folder: Path, launcher: Path) -> dict[str, float]:
    """For a batch, from our layer and from Caffe's."""
    for name, fields in layers.items():
        (folder / f"{name}.prototxt").write_text(f'layer {{ name: "data" top: "data" top: "label" {fields} }}')
    net, theirs = caffe_core.Net(folder / "ours.prototxt"), folder / "caffe.prototxt"
    net.save_weights(weights := folder / "empty.caffemodel")
    with peers.bvlc_caffe(zoo.Model("data", theirs, weights, {}), {}, 1, launcher) as peer:
        timers = {"ours": timer(net.forward)} | ({"caffe": peer.timer} if peer else {})
        return race({name: in_steady_state(run) for name, run in timers.items()}, rounds=5, seconds_per_turn=0.03)


def measure(source: str, side: int, folder: Path, launcher: Path) -> None:
    # A copy for each, since Caffe rewrites a LevelDB that it opens.
    fields = {name: SOURCES[source](folder / name, pictures(side)) for name in ("ours", "caffe")}
    caffe_core.write_binaryproto(mean := folder / "mean.binaryproto", np.full((1, 3, side, side), 128, np.float32))
    transforms = {"none": ""}
    if source != "HDF5":
        transforms["all"] = f'transform_param {{ crop_size: {side * 7 // 8} mirror: true mean_file: "{mean}" }}'
    for batch, (title, transform) in itertools.product((1, 32), transforms.items()):
        layers = {name: f"{text} batch_size: {batch} }} {transform}" for name, text in fields.items()}
        times = milliseconds(layers, folder, launcher)
        ours, caffe = times["ours"], times.get("caffe")
        print_row(source, side, batch, title, caffe, ours, caffe / ours if caffe else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=list(SOURCES), help=f"some of {', '.join(SOURCES)}")
    parser.add_argument("--shared", type=Path, default=zoo.SHARED, help="the folder that holds tools/")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print_header("Source", "Side", "Batch", "Crop, mirror, mean", "BVLC Caffe, ms", "Ours, ms", "Speed-up")
    for source, side in itertools.product(arguments.sources, RECORDS):
        with tempfile.TemporaryDirectory() as scratch:
            measure(source, side, Path(scratch), arguments.shared / "tools/reference-caffe")


if __name__ == "__main__":
    main()
