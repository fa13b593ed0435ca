"""From a net to an ONNX model, through torch.onnx on `net.module()`."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from typing import Any

import onnx
import torch
from onnxscript import ir, optimizer

from caffe_core import Graph, Net, Node
from caffe_export.errors import ExportError, gist
from caffe_export.forms import affine_form, form_of
from caffe_export.naming import name_axes, name_ends, value_names
from caffe_export.sizes import Sizes
from caffe_export.translations import TRANSLATIONS

OPSET = 18


def trace(net: Net, sizes: Sizes) -> onnx.ModelProto:
    graph, names = net.graph, value_names(net.graph)
    # Every top is traced as an output, which is how it gets its name.
    tops = {name: value for value, name in names.items() if name not in graph.inputs}
    examples = tuple(torch.zeros(sizes.trials[-1][name]) for name in graph.inputs)
    free = tuple(dict.fromkeys(sizes.axes[name], torch.export.Dim.AUTO) for name in graph.inputs)
    model = _convert(net, replace(graph, outputs=tops), examples, (free,) if free else None)
    by_name = dict(zip(tops, model.graph.outputs, strict=True))
    model.graph.outputs[:] = [by_name[names[value]] for value in graph.outputs.values()]
    name_axes(model.graph, sizes.axes)
    with _quiet():
        optimizer.fold_constants(model)
        _keep_epsilons(model.graph)
        optimizer.optimize(model)
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which would give away the user's paths
    model.graph.name, model.producer_name = graph.name or "net", "caffe-export"
    return ir.to_proto(model)


def blame(net: Net) -> None:
    """Traces each kind of layer on its own, and raises `ExportError` for the first that fails."""
    graph = net.graph
    for node in {(type(node.layer), repr(node.layer.params)): node for node in graph.nodes}.values():
        inputs = {f"bottom{index}": value for index, value in enumerate(dict.fromkeys(node.bottoms))}
        outputs = {f"top{index}": value for index, value in enumerate(node.tops)}
        weights = {use.value: graph.weights[use.value] for use in node.weights}
        alone = replace(graph, nodes=(node,), inputs=inputs, outputs=outputs, weights=weights)
        examples = tuple(torch.zeros(graph.shapes[value]) for value in inputs.values())
        try:
            if outputs:
                _convert(net, alone, examples, None)
        except ExportError as error:
            advice = "" if form_of(node.layer) else "; its class needs an onnx_form method"
            raise ExportError(f"{node.type} cannot be exported{advice}; {error.fact}", node.place) from error


def _module(net: Net, graph: Graph) -> torch.nn.Module:
    stand_in = copy.copy(net)
    stand_in.graph = replace(graph, nodes=tuple(_in_onnx_form(net, node) for node in graph.nodes))
    return stand_in.module().eval()


def _in_onnx_form(net: Net, node: Node) -> Node:
    """The layer afresh, so that it carries no state. Its shapes are the runtime's to check."""
    kind, form = type(node.layer), form_of(node.layer)
    if not form and node.weights and node.bottoms:
        weights = [blob.data for blob in net.params[node.name]]
        form = affine_form(node.layer, len(net.graph.shapes[node.bottoms[0]]), weights)
    ready = kind(node.layer.params, node.layer.context)
    ready.data_dependent = False
    # The module sets its layers up again at its first call, which would be traced too.
    members: dict[str, Any] = {"type_name": kind.type_name, "setup": lambda layer: _adopt(layer, ready)}
    stand_in = type(kind.__name__, (kind,), members | ({"forward": form} if form else {}))
    return replace(node, layer=stand_in(ready.params, ready.context))


def _adopt(layer: object, ready: object) -> None:
    vars(layer).update(vars(ready))


def _convert(net: Net, graph: Graph, examples: tuple[torch.Tensor, ...], free: tuple[object, ...] | None) -> ir.Model:
    try:
        with _quiet():
            exported = torch.export.export(_module(net, graph), examples, dynamic_shapes=free, strict=False)
            program = torch.onnx.export(
                exported, opset_version=OPSET, custom_translation_table=TRANSLATIONS, optimize=False, verbose=False
            )
    except Exception as error:  # torch's tracers have no common class of error
        raise ExportError(f"torch cannot trace it: {gist(error)}") from error
    assert program is not None
    name_ends(program.model.graph, [*graph.inputs, *graph.outputs])
    return program.model


def _keep_epsilons(graph: ir.Graph) -> None:
    """The optimiser drops an Add of anything near 0, and with it the guard of a division. It leaves Sum alone."""
    for node in graph:
        constants = (ir.convenience.get_const_tensor(value) for value in node.inputs if value and node.op_type == "Add")
        if any(each is not None and each.size == 1 and 0 < abs(each.numpy().item()) < 1e-6 for each in constants):
            node.op_type = "Sum"


@contextmanager
def _quiet() -> Iterator[None]:
    """The tracers warn of their own internals, and print whole graphs when they fail."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
