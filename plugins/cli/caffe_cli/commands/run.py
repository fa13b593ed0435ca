"""`caffe run`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import caffe_core
from caffe_cli import options, terminal
from caffe_core import CaffeError, FileError, InputError, ParameterError, Place, hookimpl, quote, quote_all

if TYPE_CHECKING:
    from caffe_cli.batches import Result


def run(
    prototxt: options.Prototxt,
    weights: options.Weights,
    inputs: Annotated[list[Path], Argument(help="Images, folders of images, or .npy arrays.", show_default=False)],
    labels: Annotated[Path | None, Option(help="A text file with a class's name on each line.")] = None,
    top: Annotated[int, Option(min=1, help="How many classes to list for each input.")] = 5,
    blob: Annotated[
        list[str] | None, Option(help="A blob to report, in place of the outputs. May be repeated.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each input and blob.")] = False,
    save: Annotated[Path | None, Option(help="Save the blob to this .npy, and its rows' inputs to .rows.txt.")] = None,
    feed: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="A .npy for a further input of the net.")
    ] = None,
    batch_size: Annotated[int, Option(min=1, help="How many inputs to run at once.")] = 8,
    mean: options.Mean = None,
    scale: options.Scale = "1",
    channel_order: options.ChannelOrder = "bgr",
    resize: options.Resize = None,
    crop: options.Crop = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    level: options.Level = 0,
    stage: options.Stage = "",
) -> None:
    """Run a model on images or arrays."""
    from caffe_cli.arrays import read_array
    from caffe_cli.batches import Batches, is_array
    from caffe_cli.images import find_images
    from caffe_cli.preprocessing import Preprocessing
    from caffe_cli.results import Printer

    paths, feeds = find_images(inputs), _parse_feeds(feed or [])
    net = caffe_core.Net(
        prototxt, weights, level=level, stages=options.stages(stage), device=device, precision=precision
    )
    _check_inputs(net, feeds)
    blobs = blob or list(net.outputs)
    printer = Printer(paths, _labels_for(net, blobs, labels), top, as_json=as_json)
    batches = Batches(net, blobs, batch_size, {name: read_array(path) for name, path in feeds.items()})
    if save and len(blobs) != 1:
        raise ParameterError(f"--save takes one blob; choose with --blob among {quote_all(blobs)}")
    for output in (save, _row_list(save)) if save else ():
        options.refuse_overwriting(output, [prototxt, weights, labels, mean, *paths, *feeds.values()])

    preprocessing = None
    if not all(map(is_array, paths)):
        preprocessing = Preprocessing.from_options(batches.declared, mean, scale, channel_order, resize, crop)
        terminal.say(f"Preprocessing: {preprocessing}")
    elif (mean, scale, channel_order, resize, crop) != (None, "1", "bgr", None, None):
        raise ParameterError("preprocessing options are for images; arrays are fed as they are")
    if any(map(is_array, paths)):
        terminal.say("Preprocessing of arrays: none")

    failures, positions = 0, {path: position for position, path in enumerate(paths, 1)}
    with _saving(save) if save else nullcontext(None) as keep, terminal.progress() as progress:
        task = progress.add_task("Running", total=len(paths))
        for result in batches.run(paths, preprocessing):
            try:
                if isinstance(result, CaffeError):
                    raise result
                if keep:
                    keep(result)
                if as_json or not keep:
                    printer.print(result)
                progress.update(task, completed=positions[result.path])
            except CaffeError as error:
                failures += 1
                terminal.report(error)
    if failures:
        raise typer.Exit(1)


def _parse_feeds(feeds: list[str]) -> dict[str, Path]:
    for feed in feeds:
        if "=" not in feed:
            raise ParameterError(f"--feed takes NAME=FILE, not {quote(feed)}")
    return {name: Path(file) for name, _, file in (feed.partition("=") for feed in feeds)}


def _check_inputs(net: caffe_core.Net, feeds: Mapping[str, Path]) -> None:
    if not net.inputs:
        raise InputError(
            "the net has no Input layer, so it is one for training; use its deploy.prototxt", net.graph.place
        )
    if len(set(net.inputs) - set(feeds)) != 1 or not set(feeds) <= set(net.inputs):
        raise InputError(f"the net's inputs are {quote_all(net.inputs)}; give all but one as --feed NAME=FILE.npy")


def _labels_for(net: caffe_core.Net, blobs: list[str], path: Path | None) -> list[str]:
    from caffe_cli.results import read_labels

    shapes = {name: net.blobs[name].shape for name in blobs}
    labels = [] if path is None else read_labels(path)
    if path and not any(len(labels) in shape[1:] for shape in shapes.values()):
        listed = " and ".join(f"{quote(name)} has shape {shape}" for name, shape in shapes.items())
        raise FileError(f"there are {len(labels):,} labels, but {listed}", Place(str(path)))
    return labels


def _row_list(saved: Path) -> Path:
    return saved.with_suffix(".rows.txt")


@contextmanager
def _saving(path: Path) -> Iterator[Callable[[Result], None]]:
    import numpy as np

    from caffe_cli.arrays import writing_rows

    def keep(result: Result) -> None:
        (blob,) = (np.atleast_1d(each.numpy()) for each in result.blobs.values())
        try:
            rows.append(blob)
        except CaffeError as error:
            raise error.at(Place(result.name)) from None
        names.extend([caffe_core.printable(result.name) + "\n"] * len(blob))

    names: list[str] = []
    with caffe_core.replacing(_row_list(path)) as row_list, writing_rows(path) as rows:
        yield keep
        row_list.write_text("".join(names), encoding="utf-8")
    terminal.say(
        f"Saved an array of {terminal.size_text(rows.shape)} to {path}, and its rows' inputs to {_row_list(path)}"
    )


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"run": run}
