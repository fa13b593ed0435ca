"""The prototxt's names for an ONNX model's values, and words for its axes."""

from collections.abc import Mapping, Sequence

from onnxscript import ir

from caffe_core import Fed, Graph, Value
from caffe_export.sizes import Axes


def value_names(graph: Graph) -> dict[Value, str]:
    """A blob's name goes to its last value. Those that are overwritten in place are `blob/layer`."""
    names = {value: name for name, value in graph.inputs.items()}
    taken, unread = set(graph.blobs), set(graph.outputs.values())
    for node in graph.nodes:
        for top in node.tops:
            if top.name and (top in unread or not isinstance(node.layer, Fed)):
                name = top.name
                if name in graph.inputs or graph.blobs[name][1] is not top:
                    while name in taken:
                        name += f"/{node.name}"
                taken.add(name)
                names[top] = name
    return names


def name_ends(graph: ir.Graph, names: Sequence[str]) -> None:
    """Names the inputs and then the outputs."""
    _separate_outputs(graph)
    _rename(graph, dict(zip(names, [*graph.inputs, *graph.outputs], strict=True)))


def name_axes(graph: ir.Graph, axes: Axes) -> None:
    """Puts `batch` for torch's `s77`. Sizes that are formulas of those are left for the runtime to infer."""
    words: dict[str, str] = {}
    for name, value in zip(axes, graph.inputs, strict=True):
        for axis, word in axes[name].items():
            if value.shape and (symbol := str(value.shape[axis])) not in words:
                words[symbol] = f"{name}_{word}" if word in words.values() else word
    for value in [*graph.inputs, *(top for node in graph for top in node.outputs)]:
        if value.shape is not None:
            value.shape = ir.Shape([size if isinstance(size, int) else words.get(str(size)) for size in value.shape])


def _separate_outputs(graph: ir.Graph) -> None:
    """A layer may hand its bottom on as it is, but one value cannot have two names."""
    seen = {*graph.inputs, *graph.initializers.values()}
    for index, value in reversed(list(enumerate(graph.outputs))):
        if value in seen:
            twin = ir.Value(type=value.type, shape=value.shape)
            graph.append(ir.node("Identity", [value], outputs=[twin]))
            graph.outputs[index] = twin
        seen.add(value)


def _rename(graph: ir.Graph, values: Mapping[str, ir.Value]) -> None:
    """Gives each value its name, which torch may have used for another, as it does `relu` and `conv2d`."""
    for value in [*graph.initializers.values(), *(top for node in graph for top in node.outputs)]:
        while value.name in values:
            value.name = f"{value.name}_"
    for name, value in values.items():
        value.name = name
