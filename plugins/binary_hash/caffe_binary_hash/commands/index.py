"""`caffe index`."""

import os
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import caffe_core
from caffe_cli import options, terminal
from caffe_core import FileError, Place, hookimpl, quote


def index(
    prototxt: options.Prototxt,
    weights: options.Weights,
    images: Annotated[list[Path], Argument(help="Images, folders of images, or .npy arrays.", show_default=False)],
    output: Annotated[Path, Option("--output", "-o", help="The index file to write.", show_default=False)],
    code: Annotated[str, Option(metavar="BLOB", help="The blob whose values become the bits.", show_default=False)],
    features: Annotated[
        str | None, Option(metavar="BLOB", help="A finer blob, by which the nearest codes are ranked.")
    ] = None,
    threshold: Annotated[float, Option(help="A value above it is a 1 bit: 0.5 after a Sigmoid, 0 after a TanH.")] = 0.5,
    batch_size: Annotated[int, Option(min=1, help="How many images to run at once.")] = 16,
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
    """Index images by a model's binary codes, for `caffe search`."""
    from caffe_binary_hash.commands.encoder import Encoder
    from caffe_binary_hash.commands.recipe import KEY, Recipe, Source, home_of, relative
    from caffe_binary_hash.index import HashIndex
    from caffe_cli.images import find_images

    paths, home = list(dict.fromkeys(find_images(images))), home_of(output)
    options.refuse_overwriting(output, [prototxt, weights, mean, *paths])
    if output.is_dir() or not home.is_dir():
        raise FileError("the output must be a file in a folder that exists", Place(str(output)))
    # Equal distances are common and go to the lower row, which must not favour the first folder.
    random.Random(0).shuffle(paths)
    net = caffe_core.Net(
        prototxt, weights, level=level, stages=options.stages(stage), device=device, precision=precision
    )
    recipe = Recipe(
        home=str(home),
        prototxt=Source.of(prototxt, home),
        weights=Source.of(weights, home),
        level=level,
        stage=stage,
        code=code,
        features=features,
        threshold=threshold,
        mean=Source.of(Path(mean), home) if mean and os.path.isfile(mean) else mean,
        scale=scale,
        channel_order=channel_order,
        resize=resize,
        crop=crop,
    )
    encoder = Encoder(net, recipe, mean, batch_size)
    hashes, distinct = HashIndex(encoder.sizes[0]), set[bytes]()
    hashes.metadata[KEY] = recipe.model_dump()
    for each in encoder.encode(paths, "Indexing"):
        hashes.add(each.code, each.features, [relative(each.name, home)])
        if len(distinct) < 2:
            distinct.add(each.code.numpy().tobytes())
    if not len(hashes):
        raise FileError("nothing was saved, since no image gave a code", Place(str(output)))
    hashes.save(output)

    fine = f" and {hashes.feature_width:,} features" if features else ""
    skipped = f"; left out {encoder.failures:,}" if encoder.failures else ""
    terminal.say(f"Saved {len(hashes):,} image(s), with {hashes.bits:,} bits{fine} each, to {output}{skipped}")
    if len(hashes) > len(distinct) == 1:
        terminal.warn(f"every image has the same code; check the preprocessing, and --threshold for {quote(code)}")
    if encoder.failures:
        raise typer.Exit(1)


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"index": index}
