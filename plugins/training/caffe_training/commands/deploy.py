"""`caffe deploy`."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument

import caffe_core
from caffe_cli import options, terminal
from caffe_core import CaffeError, FileError, Message, Place, hookimpl, printable
from caffe_training.commands.plugins import Plugins, registry_with


def deploy(
    prototxt: Annotated[Path, Argument(help="The training net.", show_default=False)],
    output: Annotated[Path | None, Argument(help="By default, standard output.", show_default=False)] = None,
    shape: options.InputShapes = None,
    level: options.Level = 0,
    stage: options.Stage = "",
    plugin: Plugins = None,
) -> None:
    """Turn a training net into a deploy net, and say how its inputs were preprocessed."""
    from caffe_training import deploy

    deployment = deploy.deploy(prototxt, options.input_shapes(shape), level=level, stages=options.stages(stage))
    with registry_with(plugin) as registry:
        caffe_core.read_graph(deployment.net, registry=registry)
    notes = [printable(f"{name}: {_preprocessing(name, layer)}") for name, layer in deployment.sources.items()]
    text = "".join(f"# {note}\n" for note in notes) + caffe_core.format_prototxt(deployment.net)
    if output is None:
        sys.stdout.write(text)
        return
    options.refuse_overwriting(output, [prototxt])
    _refuse_unless_a_prototxt(output)
    with caffe_core.replacing(output) as temporary:
        temporary.write_text(text, encoding="utf-8")
    terminal.say(f"Wrote {output}")
    for note in notes:
        terminal.show(note)


def _refuse_unless_a_prototxt(output: Path) -> None:
    """Other commands take the weights after the prototxt, so someone will give them here."""
    try:
        if output.is_file():
            caffe_core.read_prototxt(output)
    except CaffeError as error:
        fact = "this file exists and is not a prototxt; the second argument names the output"
        raise FileError(fact, Place(str(output))) from error


def _preprocessing(name: str, source: caffe_core.LayerDefinition) -> str:
    """In words, and as the options of `caffe run`."""
    transform = next(iter(source.message.blocks("transform_param")), Message())
    images = next(iter(source.message.blocks("image_data_param")), Message())
    steps: dict[str, tuple[str, str]] = {}
    if name == source.fields.top[0]:
        if (transform.text("color_order") or "").upper() == "RGB":
            steps["RGB"] = "--channel-order", "rgb"
        if (height := images.text("new_height")) not in (None, "0"):
            size = f"{height}x{images.text('new_width')}"
            steps[f"resized to {size}"] = "--resize", size
        if (side := transform.text("crop_size")) not in (None, "0"):
            steps[f"centre cropped to {side}x{side}"] = "--crop", str(side)
        if mean := transform.text("mean_file") or ",".join(str(each.value) for each in transform.all("mean_value")):
            steps[f"minus {mean}"] = "--mean", mean
        if scale := transform.text("scale"):
            steps[f"times {scale}"] = "--scale", scale.rstrip("fF")
    origin = f"as {source.fields.type} layer {caffe_core.quote(source.fields.name)} had it"
    if not steps:
        return f"{origin}, with no preprocessing"
    flags = shlex.join(word for pair in steps.values() for word in pair)
    return f"{origin}, {', '.join(steps)}; for caffe run: {flags}"


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"deploy": deploy}
