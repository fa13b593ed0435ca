"""`caffe extract_features`."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Argument

import caffe_core
from caffe_cli import options, terminal
from caffe_core import ParameterError, ShapeError, hookimpl, quote, quote_all


def extract_features(
    weights: options.Weights,
    prototxt: Annotated[Path, Argument(help="A net with data layers for the test phase.", show_default=False)],
    blobs: Annotated[str, Argument(help="The blobs to keep, with commas between.", show_default=False)],
    databases: Annotated[str, Argument(help="A database to make for each.", show_default=False)],
    batches: Annotated[int, Argument(min=1, help="How many batches to run.", show_default=False)],
    backend: Annotated[str, Argument(help="lmdb or leveldb.")] = "lmdb",
    mode: Annotated[str, Argument(help="CPU or GPU.")] = "CPU",
    device_id: Annotated[int, Argument(min=0, help="Which GPU.")] = 0,
) -> None:
    """Run a net on its own data, and store each item of some blobs as a Datum of floats."""
    from caffe_data_layers.databases import datum, writing

    names, paths = blobs.split(","), databases.split(",")
    if not len(names) == len(paths) == len(set(map(os.path.abspath, paths))):
        raise ParameterError(f"give each of the {len(names)} blob(s) a database of its own")
    if mode.upper() not in ("CPU", "GPU"):
        raise ParameterError(f"the mode must be CPU or GPU, not {quote(mode)}")
    net = caffe_core.Net(prototxt, weights, device=f"cuda:{device_id}" if mode.upper() == "GPU" else "cpu")
    if net.inputs:
        fact = f"nothing feeds {quote_all(net.inputs)}; give the net a data layer, or use caffe run"
        raise ParameterError(fact, net.graph.place)
    for name in names:
        if not 1 <= len(shape := net.blobs[name].shape) <= 4:
            raise ShapeError(f"blob {quote(name)} has shape {shape}; a Datum holds an item of up to three axes")

    with ExitStack() as stack, terminal.progress() as bar:
        puts = [stack.enter_context(writing.new_database(Path(path), backend)) for path in paths]
        rows = [count() for _ in names]
        for _ in bar.track(range(batches), description="Extracting"):
            net.forward()
            for name, put, row in zip(names, puts, rows, strict=True):
                for item in net.blobs[name].data.cpu().numpy():
                    put(b"%010d" % next(row), datum.from_array(item.reshape((*item.shape, 1, 1, 1)[:3])))
    for name, path, row in zip(names, paths, rows, strict=True):
        terminal.say(f"Stored {next(row):,} items of {quote(name)} in {path}.")


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"extract_features": extract_features}
