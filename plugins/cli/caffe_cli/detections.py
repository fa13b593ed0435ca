"""A detector's rows as boxes in the picture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from caffe_cli.outputs import holds_detections
from caffe_cli.preprocessing import Box
from caffe_core import Graph


@dataclass(frozen=True)
class Detection:
    kind: int
    label: str | None
    score: float
    box: Box
    """In the pixels of the image file, or for an array in fractions of its width and height."""


def detection_rows(blob: Tensor) -> Tensor:
    """Without the row that stands for "none"."""
    rows = blob.reshape(-1, 7)
    return rows[rows[:, 1] >= 0]


class Detectors:
    """Reads those of `blobs` that hold detections."""

    def __init__(self, graph: Graph, blobs: Sequence[str], labels: Sequence[str], min_score: float) -> None:
        self.blobs = [name for name in blobs if holds_detections(graph, name)]
        self._labels, self._min_score = dict(enumerate(labels)), min_score

    def read(self, blobs: Mapping[str, Tensor], view: Box | None) -> dict[str, list[Detection]]:
        """Each blob's detections, best first. `view` is the part of the image that the net saw."""
        return {name: self._listed(detection_rows(blobs[name]), view) for name in self.blobs}

    def _listed(self, rows: Tensor, view: Box | None) -> list[Detection]:
        found = [
            Detection(int(kind), self._labels.get(int(kind)), score, _placed(corners, view))
            for _, kind, score, *corners in rows.tolist()
            if score >= self._min_score and all(map(math.isfinite, corners))
        ]
        return sorted(found, key=lambda each: -each.score)


def _placed(corners: Sequence[float], view: Box | None) -> Box:
    (left, top, right, bottom), digits = view or (0, 0, 1, 1), 1 if view else 4
    x1, x2 = (round(left + x * (right - left), digits) for x in corners[0::2])
    y1, y2 = (round(top + y * (bottom - top), digits) for y in corners[1::2])
    return x1, y1, x2, y2
