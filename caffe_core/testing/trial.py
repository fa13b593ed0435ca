"""One layer with sample bottoms and weights, ready to be run alone or in a net."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from caffe_core.formats.prototxt import parse_prototxt
from caffe_core.layer import Layer, as_tuple
from caffe_core.net.check import read_graph
from caffe_core.net.net import Net
from caffe_core.params import Params
from caffe_core.registry.registry import Registry
from caffe_core.shapes import Shape


@contextmanager
def seeded() -> Iterator[None]:
    """The same draws in every such block, which leaves the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


class Trial:
    def __init__(
        self, text: str, bottoms: Sequence[Tensor | Shape], tops: int, phase: str, registry: Registry | None
    ) -> None:
        with seeded():
            self.bottoms = [
                each.detach().float() if isinstance(each, Tensor) else torch.randn(each) for each in bottoms
            ]
            self._definition = parse_prototxt(_net_text(text, self.bottoms, tops), "check_layer")
            self._options: dict[str, Any] = {"phase": phase, "registry": registry}
            graph = read_graph(self._definition, **self._options)
            node = graph.nodes[-1]
            self.learned = [graph.weights[use.value].learned for use in node.weights]
            # Statistics are kept positive, since some are variances.
            self.weights = [
                torch.randn(use.shape) / 2 if learned else torch.rand(use.shape) + 0.5
                for use, learned in zip(node.weights, self.learned, strict=True)
            ]
            self.layer: Layer[Params] = node.layer
            if not bottoms:  # what the caller would supply to an Input
                self.bottoms = [torch.randn(graph.shapes[value]) for value in node.bottoms]
        self.declared = [graph.shapes[top] for top in node.tops]
        self._names = [value.name for value in node.bottoms]
        self._tops = [value.name for value in node.tops]
        varied = [not isinstance(each, Tensor) or each.requires_grad for each in bottoms]
        self.differentiable = [*(varied or [False] * len(self.bottoms)), *self.learned]
        """For each of `inputs`."""

    def inputs(self, device: str = "cpu", dtype: torch.dtype = torch.float32) -> list[Tensor]:
        """Copies of the bottoms, and then of the weights."""
        return [tensor.to(device, dtype, copy=True) for tensor in (*self.bottoms, *self.weights)]

    def new_layer(self, device: str = "cpu") -> Layer[Params]:
        return type(self.layer)(self.layer.params, replace(self.layer.context, device=torch.device(device)))

    def run(self, inputs: Sequence[Tensor] | None = None, device: str = "cpu") -> tuple[Tensor, ...]:
        """The first call of a new layer."""
        with seeded():
            return as_tuple(self.new_layer(device).forward(*(self.inputs(device) if inputs is None else inputs)))

    def new_net(self, *, filled: bool = True, **options: Any) -> Net:
        with seeded():
            net = Net(self._definition, **self._options, **options)
        for blob, weight in zip(net.weights.values(), self.weights, strict=True) if filled else ():
            blob.data = weight
        return net

    def run_net(self, net: Net) -> list[Tensor]:
        with seeded():
            outputs = net.forward(**dict(zip(self._names, self.bottoms, strict=True)))
        return [outputs[name] for name in self._tops]


def _net_text(layer: str, bottoms: Sequence[Tensor], tops: int) -> str:
    """All on one line, so that an error's line is that of the caller's text."""
    inputs = " ".join(
        f'layer {{ type: "Input" top: "bottom{index}" input_param {{ shape {{ dim: {list(bottom.shape)} }} }} }}'
        for index, bottom in enumerate(bottoms)
    )
    wires = [f'bottom: "bottom{index}"' for index in range(len(bottoms))]
    wires += [f'top: "top{index}"' for index in range(tops)]
    return f'force_backward: true {inputs} layer {{ name: "checked" {" ".join(wires)} {layer}\n}}'
