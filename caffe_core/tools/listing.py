"""A graph as text."""

from caffe_core.formats.message import Entry, Message, Quoted
from caffe_core.formats.prototxt import format_prototxt
from caffe_core.net.graph import Graph


def as_prototxt(graph: Graph) -> str:
    """The layers of this phase, level and stage, in the current format and without their rules."""
    entries = [Entry("name", Quoted(graph.name), 0)] * bool(graph.name)
    entries += [Entry("force_backward", "true", 0)] * graph.force_backward
    entries += [Entry("layer", node.definition.message.without({"include", "exclude"}), 0) for node in graph.nodes]
    return format_prototxt(Message(tuple(entries)))
