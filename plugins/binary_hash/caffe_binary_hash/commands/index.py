"""`caffe index`."""

import os
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from caffe_cli import options, terminal
from caffe_cli.groups import ImageOptions, NetOptions, with_groups
from caffe_cli.models import identify, is_name
from caffe_core import FileError, Place, hookimpl, quote


@with_groups
def index(
    model: options.ModelOrName,
    images: options.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The index file to write.", show_default=False)],
    code: Annotated[str, Option(metavar="BLOB", help="The blob whose values become the bits.", show_default=False)],
    features: Annotated[
        str | None, Option(metavar="BLOB", help="A finer blob, by which the nearest codes are ranked.")
    ] = None,
    threshold: Annotated[float, Option(help="A value above it is a 1 bit: 0.5 after a Sigmoid, 0 after a TanH.")] = 0.5,
    batch_size: options.BatchSize = 16,
    *,
    image_options: ImageOptions,
    net_options: NetOptions,
) -> None:
    """Index images by a model's binary codes, for `caffe search`."""
    from caffe_binary_hash.commands.encoder import Encoder
    from caffe_binary_hash.commands.recipe import KEY, Recipe, Source, home_of, relative
    from caffe_binary_hash.index import HashIndex
    from caffe_cli.batches import Batches, Result
    from caffe_cli.images import find_images
    from caffe_cli.job import Job

    found, images = identify(model, images)
    image_options, net_options = image_options.for_model(found), net_options.for_model(found)
    paths, home, mean = list(dict.fromkeys(find_images(images))), home_of(output), image_options.mean
    options.refuse_overwriting(output, [found.prototxt, found.weights, mean, *paths])
    if output.is_dir() or not home.is_dir():
        raise FileError("the output must be a file in a folder that exists", Place(str(output)))
    # Equal distances are common and go to the lower row, which must not favour the first folder.
    random.Random(0).shuffle(paths)
    net = net_options.load(found.prototxt, found.weights)
    recipe = Recipe(
        home=str(home),
        model=model if is_name(model) else None,
        prototxt=Source.of(found.prototxt, home),
        weights=Source.of(found.weights, home),
        level=net_options.level,
        stage=net_options.stage,
        code=code,
        features=features,
        threshold=threshold,
        **vars(image_options) | {"mean": Source.of(Path(mean), home) if mean and os.path.isfile(mean) else mean},
    )
    encoder = Encoder(net, recipe)
    job = Job(Batches(net, encoder.blobs, batch_size), paths, image_options)
    hashes, distinct = HashIndex(encoder.bits), set[bytes]()
    hashes.metadata[KEY] = recipe.model_dump()

    def add(result: Result) -> None:
        encoded = encoder.encode(result)
        hashes.add(encoded.code, encoded.features, [relative(encoded.name, home)])
        if len(distinct) < 2:
            distinct.add(encoded.code.numpy().tobytes())

    job.run(paths, "Indexing", add)
    if not len(hashes):
        raise FileError("nothing was saved, since no image gave a code", Place(str(output)))
    hashes.save(output)

    fine = f" and {hashes.feature_width:,} features" if features else ""
    skipped = f"; left out {job.failures:,}" if job.failures else ""
    terminal.say(f"Saved {len(hashes):,} image(s), with {hashes.bits:,} bits{fine} each, to {output}{skipped}")
    if len(hashes) > len(distinct) == 1:
        terminal.warn(f"every image has the same code; check the preprocessing, and --threshold for {quote(code)}")
    if job.failures:
        raise typer.Exit(1)


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"index": index}
