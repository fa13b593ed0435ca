"""The freest ONNX model that gives the net's results."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike

from caffe_core import Fed, Layer, Net, Node, Shape, StrPath, replacing, shapes_for
from caffe_export import sizes, tracing
from caffe_export.checking import Check
from caffe_export.errors import ExportError

_LARGEST_MODEL = 2 << 30

Signature = dict[str, tuple[int | str, ...]]


@dataclass(frozen=True)
class Export:
    """What was written, and how it was checked."""

    inputs: Signature
    outputs: Signature
    """An axis that varies has a name, or is "?"."""
    checked: list[Mapping[str, Shape]]
    """The shapes of the inputs on which ONNX Runtime was compared with the net."""
    error: float
    """The largest difference there, over the blob's largest value."""
    notes: list[str]
    """What the model cannot do, though the net can."""


def to_onnx(
    net: Net,
    path: StrPath,
    *,
    shapes: Mapping[str, Shape] | None = None,
    examples: Mapping[str, ArrayLike] | None = None,
    fixed: bool = False,
) -> Export:
    """Writes an ONNX model, once ONNX Runtime has given the net's results with it. Otherwise raises `ExportError`.

    Args:
        shapes: Of inputs, in place of the declared ones.
        examples: Inputs to check with in place of noise. Their shapes count too.
        fixed: Keep the batch and the image size fixed. By default they vary where the net allows.
    """
    _refuse_unfit(net)
    arrays = {name: np.asarray(array, np.float32) for name, array in (examples or {}).items()}
    usual = shapes_for(net.graph, {**{name: array.shape for name, array in arrays.items()}, **(shapes or {})})
    *freer, plain = sizes.from_freest(net.graph, {name: usual[value] for name, value in net.graph.inputs.items()})
    attempts = [plain] if fixed else [*freer, plain]
    notes = [f"{node.place}: starts from zero state in each run" for node in net.layers if _carries_state(node)]
    for attempt in attempts:
        try:
            model = tracing.trace(net, attempt)
            error = Check(net, model).largest_error(attempt.trials, arrays)
            break
        except ExportError as failure:
            if failure.place.layer is None and attempt is attempts[0]:
                tracing.blame(net)
            if attempt is plain:
                raise failure.at(net.graph.place) from failure.__cause__
            notes.append(_why_not(attempt, failure))
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())
    inputs, outputs = (dict(map(_signature, values)) for values in (model.graph.input, model.graph.output))
    return Export(inputs, outputs, attempt.trials, error, notes)


def _refuse_unfit(net: Net) -> None:
    graph = net.graph
    if graph.phase == "train" or (net.device.type, net.precision) != ("cpu", "fp32"):
        raise ExportError("export takes a net in the test phase, on the CPU and in fp32", graph.place)
    if not graph.outputs:
        raise ExportError("the net has no outputs", graph.place)
    if sum(blob.data.nbytes for blob in net.weights.values()) >= _LARGEST_MODEL:
        raise ExportError("an ONNX file holds under 2 GiB of weights", graph.place)
    for node in graph.nodes:
        if node.layer.stateful and not (node.bottoms and node.tops) and not isinstance(node.layer, Fed):
            raise ExportError(f"{node.type} works on files; export the deploy prototxt, which has an Input", node.place)
        if node.layer.random:
            raise ExportError(f"{node.type} draws random numbers, so its export could not be checked", node.place)


def _why_not(attempt: sizes.Sizes, failure: ExportError) -> str:
    free = ", ".join(dict.fromkeys(word for axes in attempt.axes.values() for word in axes.values()))
    brief = ExportError(failure.fact.partition(": ")[0], failure.place)
    return f"left fewer axes free, since with {free} free {brief}"


def _carries_state(node: Node) -> bool:
    return node.layer.stateful and type(node.layer).get_state is not Layer.get_state


def _signature(value: onnx.ValueInfoProto) -> tuple[str, tuple[int | str, ...]]:
    axes = value.type.tensor_type.shape.dim
    return value.name, tuple(axis.dim_value if axis.HasField("dim_value") else axis.dim_param or "?" for axis in axes)
