"""`caffe search`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from caffe_binary_hash.commands.labels import LabelLists, labels_from_folders
from caffe_binary_hash.commands.matches import Answer, Match, print_json, print_scores, print_table
from caffe_cli import options, terminal
from caffe_cli.groups import NetOptions
from caffe_core import ParameterError, hookimpl

if TYPE_CHECKING:
    from caffe_binary_hash.commands.encoder import Encoded
    from caffe_binary_hash.index import HashIndex

Moved = Annotated[
    Path | None, Option(help="Where this file is now.", rich_help_panel="If the model has moved", show_default=False)
]


def search(
    index: Annotated[Path, Argument(help="A file from `caffe index`.", show_default=False)],
    queries: options.Inputs,
    top: Annotated[int, Option("--top", "-k", min=1, help="How many images to find for each query.")] = 10,
    pool: Annotated[
        int | None,
        Option(min=0, help="How many of the nearest codes to rank by features: 100 unless given, 0 for codes alone."),
    ] = None,
    sheet: Annotated[Path | None, Option(help="Draw the queries and their matches in this .png or .jpg.")] = None,
    labels: Annotated[
        list[Path] | None, Option(help="Score the search by lines of `image label`. May be repeated.")
    ] = None,
    folder_labels: Annotated[bool, Option("--folder-labels", help="Score it with folders' names as labels.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each query, and for the scores.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Do not list the matches.")] = False,
    batch_size: options.BatchSize = 16,
    prototxt: Moved = None,
    weights: Moved = None,
    mean: Moved = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
) -> None:
    """Find the indexed images that are most like each query."""
    from caffe_binary_hash.commands.encoder import Encoder
    from caffe_binary_hash.commands.recipe import Recipe, resolved
    from caffe_binary_hash.commands.sheet import format_of, save_sheet
    from caffe_binary_hash.index import HashIndex
    from caffe_cli.batches import Batches
    from caffe_cli.images import find_images
    from caffe_cli.job import Job

    hashes, paths = HashIndex.load(index, device=device), find_images(queries)
    _check_options(hashes, top, pool, bool(labels) and folder_labels)
    recipe = Recipe.read(hashes.metadata if hashes.names else {}, index)
    home = recipe.find_home(index, hashes.names[0])
    prototxt, weights, image_options = recipe.find_model(home, prototxt, weights, mean)
    if sheet:
        format_of(sheet)
    if sheet and sheet.exists():
        indexed = (home / name for name in hashes.names)
        sources = [index, prototxt, weights, image_options.mean, *paths, *(labels or ()), *indexed]
        options.refuse_overwriting(sheet, sources)
    label = LabelLists(labels).of if labels else labels_from_folders if folder_labels else None

    net = NetOptions(level=recipe.level, stage=recipe.stage, device=device, precision=precision).load(prototxt, weights)
    encoder = Encoder(net, recipe)
    job = Job(Batches(net, encoder.blobs, batch_size), paths, image_options)
    encoded: list[Encoded] = []
    job.run(paths, "Encoding", lambda result: encoded.append(encoder.encode(result)))
    if encoded:
        answers = _answers(hashes, encoded, top, pool, lambda row: str(resolved(hashes.names[row], home)), label)
        if not quiet:
            (print_json if as_json else print_table)(answers)
        if label:
            print_scores(answers, as_json)
        if sheet:
            save_sheet(sheet, answers)
    if job.failures:
        raise typer.Exit(1)


def _check_options(hashes: HashIndex, top: int, pool: int | None, labelled_twice: bool) -> None:
    if labelled_twice:
        raise ParameterError("give --labels or --folder-labels, not both")
    if pool and not hashes.feature_width:
        raise ParameterError("--pool ranks by features, but the index was made without --features")
    if pool and pool < top:
        raise ParameterError(f"--pool {pool} cannot give the --top {top}")


def _answers(
    hashes: HashIndex,
    queries: Sequence[Encoded],
    top: int,
    pool: int | None,
    image_at: Callable[[int], str],
    label: Callable[[Sequence[str]], list[str]] | None,
) -> list[Answer]:
    import torch

    fine = [each.features for each in queries if each.features is not None and pool != 0]
    codes, features = torch.cat([each.code for each in queries]), torch.cat(fine) if fine else None
    distances, rows = hashes.search(codes, top, features=features, pool=pool or None)
    terminal.say(f"Distances: {'Euclidean, between features' if fine else 'Hamming, between codes'}")
    images = {row: image_at(row) for row in rows.unique().tolist()}
    names = list(dict.fromkeys([*(each.name for each in queries), *images.values()]))
    labels = dict(zip(names, label(names), strict=True)) if label else {}
    return [
        Answer(
            query.name,
            labels.get(query.name),
            [Match(images[row], distance, labels.get(images[row])) for row, distance in zip(*found, strict=True)],
        )
        for query, *found in zip(queries, rows.tolist(), distances.tolist(), strict=True)
    ]


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"search": search}
