"""`caffe run`."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import caffe_core
from caffe_cli import options, terminal
from caffe_cli.groups import ImageOptions, NetOptions, with_groups
from caffe_cli.models import identify
from caffe_cli.ranks import Rank
from caffe_core import InputError, ParameterError, hookimpl, quote, quote_all


@with_groups
def run(
    model: options.ModelOrName,
    inputs: options.Inputs,
    labels: options.Labels = None,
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
    batch_size: options.BatchSize = 8,
    *,
    image_options: ImageOptions,
    net_options: NetOptions,
) -> None:
    """Run a model on images or arrays. Under torchrun, each process takes a share of the files."""
    from caffe_cli.arrays import is_array, read_array
    from caffe_cli.batches import Batches, Result
    from caffe_cli.detections import Detectors
    from caffe_cli.images import find_images
    from caffe_cli.job import Job
    from caffe_cli.labels import labels_for
    from caffe_cli.pictures import Painter
    from caffe_cli.results import Printer
    from caffe_cli.saving import row_list, saving

    found, inputs = identify(model, inputs)
    everything, feeds, rank = find_images(inputs), _parse_feeds(feed or []), Rank.of_this_process()
    if image_options.given and all(map(is_array, everything)):
        raise ParameterError("preprocessing options are for images; arrays are fed as they are")
    if not (paths := rank.share(everything)):
        terminal.say(f"No file is left for rank {rank.number}")
        return
    image_options, net_options = image_options.for_model(found), net_options.for_model(found)
    net = net_options.load(found.prototxt, found.weights, device=rank.device(net_options.device))
    _check_inputs(net, feeds)
    blobs = list({name: net.blobs[name] for name in blob or net.outputs})  # refuses an unknown name
    if save := save and rank.file(save):
        if len(blobs) != 1:
            raise ParameterError(f"--save takes one blob; choose with --blob among {quote_all(blobs)}")
        sources = [found.prototxt, found.weights, labels, image_options.mean, *everything, *feeds.values()]
        for output in (save, row_list(save)):
            options.refuse_overwriting(output, sources)

    names = labels_for(net, blobs, labels) if labels else found.labels
    printer, detectors = Printer(paths, names, top, as_json=as_json), Detectors(net.graph, blobs, names, min_score)
    painter = draw and Painter(draw, everything, net.graph, blobs, names)
    batches = Batches(net, blobs, batch_size, {name: read_array(path) for name, path in feeds.items()})
    job = Job(batches, everything, image_options)

    def take(result: Result) -> None:
        detections = detectors.read(result.blobs, result.view)
        if keep:
            keep(result)
        if as_json or not keep:
            printer.print(result, detections)
        if painter:
            painter.paint(result, detections)

    with saving(save, detectors.blobs) if save else nullcontext(None) as keep:
        job.run(paths, "Running", take)
    if painter:
        terminal.say(f"Drew {painter.count:,} picture(s) in {draw}")
    if job.failures:
        raise typer.Exit(1)


def _parse_feeds(feeds: list[str]) -> dict[str, Path]:
    for feed in feeds:
        if "=" not in feed:
            raise ParameterError(f"--feed takes NAME=FILE, not {quote(feed)}")
    return {name: Path(file) for name, _, file in (feed.partition("=") for feed in feeds)}


def _check_inputs(net: "caffe_core.Net", feeds: Mapping[str, Path]) -> None:
    if not net.inputs:
        raise InputError(
            "the net has no Input layer, so it is one for training; use its deploy.prototxt", net.graph.place
        )
    if len(set(net.inputs) - set(feeds)) != 1 or not set(feeds) <= set(net.inputs):
        raise InputError(f"the net's inputs are {quote_all(net.inputs)}; give all but one as --feed NAME=FILE.npy")


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"run": run}
