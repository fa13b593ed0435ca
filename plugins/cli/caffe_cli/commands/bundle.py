"""`caffe bundle`."""

from collections.abc import Callable, Mapping
from typing import Annotated

from typer import Option

import caffe_core
from caffe_cli import options, terminal
from caffe_cli.groups import ImageOptions, StateOptions, with_groups
from caffe_cli.models import NAME
from caffe_cli.shipping.delivery import Output, Standalone, deliver
from caffe_cli.shipping.subsets import CORE, cut
from caffe_core import InputError, ParameterError, Registry, hookimpl, quote


@with_groups
def bundle(
    prototxt: options.Prototxt,
    weights: options.Weights,
    name: Annotated[str, Option(help="What caffe_core.load and caffe run will call the model.", show_default=False)],
    output: Output,
    labels: options.Labels = None,
    subset: Annotated[bool, Option("--subset", help="Cut the layers' packages down to the model's types.")] = False,
    standalone: Standalone = False,
    *,
    image_options: ImageOptions,
    state_options: StateOptions,
) -> None:
    """Write a wheel that holds a model, its preprocessing and labels, and requires only the packages that it uses."""
    from caffe_cli.labels import labels_for
    from caffe_cli.preprocessing import Preprocessing, takes_images
    from caffe_cli.shipping.bundles import model_wheel

    if not NAME.fullmatch(name):
        raise ParameterError(f"--name takes a letter and then letters, digits, - and _, not {quote(name)}")
    registry, state = Registry(), state_options.state
    net = caffe_core.Net(prototxt, weights, registry=registry, **state)
    if not net.inputs:
        raise InputError("the net has no Input layer; bundle its deploy.prototxt", net.graph.place)
    declared, preprocessing = net.blobs[net.inputs[0]].shape, None
    if takes_images(declared) or image_options.given:
        preprocessing = Preprocessing.from_options(declared, **image_options.given)
        terminal.say(f"Preprocessing: {preprocessing}")
    names = tuple(labels_for(net, net.outputs, labels)) if labels else ()
    model = caffe_core.Model(prototxt=prototxt, weights=weights, labels=names, **state)

    needed = caffe_core.requirements(prototxt, registry=registry, **state)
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
