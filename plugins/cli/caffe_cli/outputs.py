"""What a blob holds, as far as its shape and the layer that writes it tell."""

import math

from caffe_core import Graph, Node, Shape


def holds_detections(graph: Graph, blob: str) -> bool:
    """Rows of (image, class, score, x1, y1, x2, y2), as SSD and its followers give them."""
    shape, writer = _shape(graph, blob), _writer(graph, blob)
    return writer.layer.data_dependent and len(shape) == 4 and (*shape[:2], shape[3]) == (1, 1, 7)


def holds_map(graph: Graph, blob: str) -> bool:
    """Scores or a class for each place in the image."""
    shape = _shape(graph, blob)
    return len(shape) == 4 and min(shape[2:]) > 1 and not holds_detections(graph, blob)


def holds_classes(graph: Graph, blob: str) -> bool:
    return _writer(graph, blob).type == "ArgMax"


def classes_of(graph: Graph, blob: str) -> tuple[int, int | None] | None:
    """For a blob that holds numbers of classes: how many there are, and which is a detector's background."""
    writer = _writer(graph, blob)
    settings = dict(writer.layer.params)
    if holds_detections(graph, blob) and "num_classes" in settings:
        background = settings.get("background_label_id", -1)
        return settings["num_classes"], background if background >= 0 else None
    if holds_classes(graph, blob):
        scores = graph.shapes[writer.bottoms[0]]
        return math.prod(scores[1:]) if settings["axis"] is None else scores[settings["axis"]], None
    return None


def _shape(graph: Graph, blob: str) -> Shape:
    return graph.shapes[graph.blobs[blob][1]]


def _writer(graph: Graph, blob: str) -> Node:
    return next(node for node in reversed(graph.nodes) if graph.blobs[blob][1] in node.tops)
