"""`caffe bundle`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import caffe_core
from caffe_cli import options, terminal
from caffe_cli.models import NAME, given_options
from caffe_cli.shipping.delivery import Output, Standalone, deliver
from caffe_cli.shipping.subsets import CORE, cut
from caffe_core import InputError, ParameterError, Registry, hookimpl, quote


def bundle(
    context: typer.Context,
    prototxt: options.Prototxt,
    weights: options.Weights,
    name: Annotated[str, Option(help="What caffe_core.load and caffe run will call the model.", show_default=False)],
    output: Output,
    labels: Annotated[Path | None, Option(help="A text file with a class's name on each line.")] = None,
    subset: Annotated[bool, Option("--subset", help="Cut the layers' packages down to the model's types.")] = False,
    standalone: Standalone = False,
    mean: options.Mean = None,
    scale: options.Scale = "1",
    channel_order: options.ChannelOrder = "bgr",
    resize: options.Resize = None,
    crop: options.Crop = None,
    level: options.Level = 0,
    stage: options.Stage = "",
) -> None:
    """Write a wheel that holds a model, its preprocessing and labels, and requires only the packages that it uses."""
    from caffe_cli.preprocessing import Preprocessing, takes_images
    from caffe_cli.results import labels_for
    from caffe_cli.shipping.bundles import model_wheel

    if not NAME.fullmatch(name):
        raise ParameterError(f"--name takes a letter and then letters, digits, - and _, not {quote(name)}")
    registry, stages = Registry(), tuple(options.stages(stage))
    net = caffe_core.Net(prototxt, weights, level=level, stages=stages, registry=registry)
    if not net.inputs:
        raise InputError("the net has no Input layer; bundle its deploy.prototxt", net.graph.place)
    declared, preprocessing = net.blobs[net.inputs[0]].shape, None
    if takes_images(declared) or given_options(context):
        preprocessing = Preprocessing.from_options(declared, mean, scale, channel_order, resize, crop)
        terminal.say(f"Preprocessing: {preprocessing}")
    names = tuple(labels_for(net, net.outputs, labels)) if labels else ()
    model = caffe_core.Model(prototxt=prototxt, weights=weights, level=level, stages=stages, labels=names)

    needed = caffe_core.requirements(prototxt, level=level, stages=stages, registry=registry)
    used = [package for package, types in needed.items() if types or package == CORE]
    wheel = model_wheel(name, model, net, preprocessing, used)
    if subset:
        chosen = [offer for offer in registry.layer_offers() if offer.name in needed.get(offer.distribution, ())]
        deliver([*cut(chosen, registry), wheel], [CORE], output, standalone=standalone)
    else:
        deliver([wheel], needed, output, standalone=standalone)


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"bundle": bundle}
