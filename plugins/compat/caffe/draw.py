"""Draws a `NetParameter` as it is written. The net is not built, so its data and its plugins need not be there."""

import os
from typing import Any

import graphviz
from google.protobuf import text_format

import caffe_core
from caffe.proto import caffe_pb2
from caffe_core import FileError, LayerDefinition, Problems, State, StrPath, printable

_COLOURS = {"Convolution": "#d3e5f7", "Deconvolution": "#d3e5f7", "InnerProduct": "#e3d7f4", "Pooling": "#fde9c8"}
_SHOWN_FIELDS = ("num_output", "pool", "kernel_size", "stride", "pad")


def draw_net(caffe_net: Any, rankdir: str, ext: str = "png", phase: int | None = None) -> bytes:
    """The contents of a picture. With no phase, all layers are drawn."""
    drawing = _drawing(_layers(caffe_net, phase), rankdir)
    try:
        return bytes(drawing.source.encode() if ext in ("dot", "gv", "raw") else drawing.pipe(format=ext, quiet=True))
    except graphviz.ExecutableNotFound as error:
        raise FileError("Graphviz is not installed (apt install graphviz); a .dot file needs none") from error


def draw_net_to_file(caffe_net: Any, filename: StrPath, rankdir: str = "LR", phase: int | None = None) -> None:
    picture = draw_net(caffe_net, rankdir, os.fspath(filename).rpartition(".")[2].lower(), phase)
    with caffe_core.replacing(filename) as temporary:
        temporary.write_bytes(picture)


def _layers(net: Any, phase: int | None) -> list[LayerDefinition]:
    bare, problems = caffe_pb2.NetParameter.FromString(net.SerializeToString()), Problems()
    for layer in (*bare.layer, *bare.layers):
        layer.ClearField("blobs")
    definition = caffe_core.read_definition(caffe_core.parse_prototxt(text_format.MessageToString(bare)), problems)
    layers = definition.layers
    if phase is not None:
        layers = tuple(caffe_core.filter_layers(definition, State("test" if phase else "train", 0, []), problems))
    problems.raise_any()
    return list(layers)


def _drawing(layers: list[LayerDefinition], rankdir: str) -> graphviz.Digraph:
    font = {"fontname": "Helvetica", "fontsize": "11"}
    drawing = graphviz.Digraph(graph_attr={"rankdir": rankdir}, node_attr={**font, "style": "filled"})
    names = dict.fromkeys(name for layer in layers for name in (*layer.fields.bottom, *layer.fields.top))
    blobs = {name: f"blob{index}" for index, name in enumerate(names)}
    for name, node in blobs.items():
        drawing.node(node, _label(name), fillcolor="#d9f0d3")
    for index, layer in enumerate(layers):
        fields, node = layer.fields, f"layer{index}"
        blocks = [entry.value for entry in layer.blocks.entries if isinstance(entry.value, caffe_core.Message)]
        details = [f"{key}: {block.text(key)}" for block in blocks for key in _SHOWN_FIELDS if key in block]
        colour = _COLOURS.get(fields.type, "#f3f4f6")
        drawing.node(node, _label(fields.name, f"({fields.type})", *details), shape="box", fillcolor=colour)
        drawing.edges([*((blobs[name], node) for name in fields.bottom), *((node, blobs[name]) for name in fields.top)])
    return drawing


def _label(*lines: str) -> str:
    text = (printable(line).replace("&", "&amp;").replace("\\", "\\\\") for line in lines)
    return str(graphviz.nohtml(r"\n".join(text)))
