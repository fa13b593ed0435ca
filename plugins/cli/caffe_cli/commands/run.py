"""`caffe run`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import caffe_core
from caffe_cli import options, terminal
from caffe_cli.ranks import Rank
from caffe_core import CaffeError, InputError, ParameterError, hookimpl, quote, quote_all


def run(
    context: typer.Context,
    model: Annotated[
        str, Argument(metavar="PROTOTXT WEIGHTS | NAME", help="A model's two files, or an installed model's name.")
    ],
    inputs: Annotated[list[Path], Argument(help="Images, folders of images, or .npy arrays.", show_default=False)],
    labels: Annotated[Path | None, Option(help="A text file with a class's name on each line.")] = None,
    top: Annotated[int, Option(min=1, help="How many classes to list for each input.")] = 5,
    min_score: Annotated[float, Option(help="The least score of a detection to list or draw.")] = 0.3,
    blob: Annotated[
        list[str] | None, Option(help="A blob to report, in place of the outputs. May be repeated.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each input and blob.")] = False,
    save: Annotated[Path | None, Option(help="Save the blob to this .npy, and its rows' inputs to .rows.txt.")] = None,
    draw: Annotated[
        Path | None, Option(metavar="FOLDER", help="Save each image here, with its boxes or its mask drawn on it.")
    ] = None,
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
    """Run a model on images or arrays. Under torchrun, each process takes a share of the files."""
    from caffe_cli.arrays import read_array
    from caffe_cli.batches import SAMPLES, Batches, is_array
    from caffe_cli.detections import Detectors
    from caffe_cli.images import find_images
    from caffe_cli.models import given_options, identify
    from caffe_cli.pictures import Painter
    from caffe_cli.preprocessing import ImageReader, Preprocessing, as_options
    from caffe_cli.results import Printer, labels_for
    from caffe_cli.saving import row_list, saving

    found, inputs = identify(model, inputs)
    everything, feeds, rank = find_images(inputs), _parse_feeds(feed or []), Rank.of_this_process()
    if not (paths := rank.share(everything)):
        terminal.say(f"No file is left for rank {rank.number}")
        return
    level, stages, device = level or found.level, options.stages(stage) or found.stages, rank.device(device)
    net = caffe_core.Net(found.prototxt, found.weights, level=level, stages=stages, device=device, precision=precision)
    _check_inputs(net, feeds)
    blobs = list({name: net.blobs[name] for name in blob or net.outputs})  # refuses an unknown name
    names = labels_for(net, blobs, labels) if labels else found.labels
    printer, detectors = Printer(paths, names, top, as_json=as_json), Detectors(net.graph, blobs, names, min_score)
    batches = Batches(net, blobs, batch_size, {name: read_array(path) for name, path in feeds.items()})
    sources = [found.prototxt, found.weights, labels, mean, *everything, *feeds.values()]
    if save := save and rank.file(save):
        if len(blobs) != 1:
            raise ParameterError(f"--save takes one blob; choose with --blob among {quote_all(blobs)}")
        for output in (save, row_list(save)):
            options.refuse_overwriting(output, sources)
    painter = draw and Painter(draw, everything, net.graph, blobs, names)

    reader, settings = None, given_options(context)
    if not all(map(is_array, paths)):
        packaged = as_options(found.preprocessing) if found.preprocessing else {}
        preprocessing = Preprocessing.from_options(batches.declared, **packaged | settings)
        terminal.say(f"Preprocessing: {preprocessing}")
        reader = ImageReader(preprocessing)
    elif settings and all(map(is_array, everything)):
        raise ParameterError("preprocessing options are for images; arrays are fed as they are")
    if any(map(is_array, paths)):
        terminal.say("Preprocessing of arrays: none")

    if precision == "int8":
        errors = batches.calibrate(everything[:: max(1, len(everything) // SAMPLES)], reader)
        listed = ", ".join(f"{error:.1%} in {quote(name)}" for name, error in errors.items())
        terminal.say(f"Calibrated int8 on up to {SAMPLES} of the inputs, where it differs from fp32 by {listed}")

    failures, positions = 0, {path: position for position, path in enumerate(paths, 1)}
    with saving(save, detectors.blobs) if save else nullcontext(None) as keep, terminal.progress() as progress:
        task = progress.add_task("Running", total=len(paths))
        for result in batches.run(paths, reader):
            try:
                if isinstance(result, CaffeError):
                    raise result
                view = reader.views.get(result.path) if reader else None
                detections = detectors.read(result.blobs, view)
                if keep:
                    keep(result)
                if as_json or not keep:
                    printer.print(result, detections)
                if painter and view:
                    painter.paint(result, detections, view)
                progress.update(task, completed=positions[result.path])
            except CaffeError as error:
                failures += 1
                terminal.report(error)
    if painter:
        terminal.say(f"Drew {painter.count:,} picture(s) in {draw}")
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


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"run": run}
