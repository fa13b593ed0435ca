"""Short ways to write a net in a test."""

from pathlib import Path

import torch

from caffe_core import Net, parse_prototxt

ROOT = Path(__file__).parents[1]
FASHION = ROOT / "examples/fashion"


def layer(kind, name, bottoms="", tops=None, settings=""):
    """One line of a prototxt. Blob names are separated by spaces; by default the top has the layer's name."""
    wires = [f'bottom: "{each}"' for each in bottoms.split()]
    wires += [f'top: "{each}"' for each in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wires)} {settings} }}'


def feed(name, *shape):
    return layer("Input", name, settings=f"input_param {{ shape {{ dim: {list(shape)} }} }}")


def definition(*lines):
    return parse_prototxt("\n".join(lines), "net.prototxt")


def net_of(*lines, **options):
    return Net(definition(*lines), **options)


def randomised(net, seed=0):
    """The net, with weights that keep activations near 1. A seed gives the same ones on any device."""
    generator = torch.Generator().manual_seed(seed)
    for value, blob in net.weights.items():
        values = torch.rand(blob.shape, generator=generator)
        if not net.graph.weights[value].learned:
            blob.data = values + 0.5
        else:
            blob.data = (2 * values - 1) * (3 / values[0].numel()) ** 0.5 if values.ndim > 1 else 2 * values - 1
    return net


def assert_near(actual, expected, tolerance=1e-4):
    """By the corpus's measure: the error against the largest expected value."""
    largest = float(expected.abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=tolerance * largest + 1e-6)


def fashion(**options):
    return Net(FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel", **options)
