"""A Caffe classifier as one would write it by hand in PyTorch: stock modules, called one after another."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from caffe_core import Net, Node


def as_eager_module(net: Net) -> nn.Module:
    """Takes the net's one input and gives its one output. BatchNorm with its Scale is one BatchNorm2d."""
    modules, graph = nn.ModuleDict(), fx.Graph()
    values = {value: graph.placeholder("images") for value in net.graph.inputs.values()}
    for node in net.graph.nodes:
        bottoms = tuple(values[bottom] for bottom in node.bottoms)
        weights = [blob.data for blob in net.params.get(node.name, ())] if node.weights else []
        if node.type == "Scale":
            modules[str(bottoms[0].target)].load_state_dict({"weight": weights[0], "bias": weights[1]}, strict=False)
        if node.type in ("Input", "Dropout", "Scale"):
            top = bottoms[0]
        elif node.type == "Concat":
            top = graph.call_function(torch.cat, (bottoms, 1))
        elif node.type == "Eltwise":
            top = graph.call_function(operator.add, bottoms)
        else:
            name = f"layer{len(modules)}"
            modules[name] = _MODULES[node.type](node, node.layer.params, weights)
            top = graph.call_module(name, bottoms)
        values[node.tops[0]] = top
    graph.output(*(values[value] for value in net.graph.outputs.values()))
    return fx.GraphModule(modules, graph).to(net.device).eval()


def _holding(module: nn.Module, weights: Sequence[Tensor]) -> nn.Module:
    module.load_state_dict(dict(zip(("weight", "bias"), weights, strict=False)))
    return module


def _convolution(node: Node, params: Any, weights: Sequence[Tensor]) -> nn.Module:
    window, channels = params.geometry(2), weights[0].shape[1] * params.group
    settings = (window.kernel, window.stride, window.pad, window.dilation, params.group, params.bias_term)
    return _holding(nn.Conv2d(channels, params.num_output, *settings), weights)


def _inner_product(node: Node, params: Any, weights: Sequence[Tensor]) -> nn.Module:
    return nn.Sequential(nn.Flatten(), _holding(nn.Linear(weights[0].shape[1], params.num_output), weights))


def _batch_norm(node: Node, params: Any, weights: Sequence[Tensor]) -> nn.Module:
    module = nn.BatchNorm2d(len(weights[0]), params.eps)
    module.running_mean, module.running_var = weights[0] / weights[2], weights[1] / weights[2]
    return module


def _pooling(node: Node, params: Any, weights: Sequence[Tensor]) -> nn.Module:
    if params.global_pooling:
        return nn.AdaptiveAvgPool2d(1)
    pool = partial(nn.MaxPool2d if params.pool == "MAX" else nn.AvgPool2d, ceil_mode=True)
    return pool(params.kernel_size, params.stride, params.pad)


_MODULES: dict[str, Callable[[Node, Any, Sequence[Tensor]], nn.Module]] = {
    "BatchNorm": _batch_norm,
    "Convolution": _convolution,
    "InnerProduct": _inner_product,
    "LRN": lambda _, params, __: nn.LocalResponseNorm(params.local_size, params.alpha, params.beta, params.k),
    "Pooling": _pooling,
    "ReLU": lambda *_: nn.ReLU(inplace=True),
    "Softmax": lambda *_: nn.Softmax(1),
}
