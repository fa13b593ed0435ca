"""Results as a table or as JSON lines: detections, the best classes of a vector, and the range of anything else."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from caffe_cli import terminal
from caffe_cli.batches import Result
from caffe_cli.detections import Detection


def _is_vector(shape: Sequence[int]) -> bool:
    return math.prod(shape) == max(shape, default=0) > 0


class Printer:
    def __init__(self, paths: Sequence[Path], labels: Sequence[str], top: int, *, as_json: bool) -> None:
        self._labels, self._top, self._as_json = labels, top, as_json
        self._longest_name = max(map(str, paths), key=len)
        self._table: terminal.Table | None = None

    def print(self, result: Result, detections: Mapping[str, Sequence[Detection]]) -> None:
        """`detections` stand for the blobs of their names."""
        described = {name: self._describe(blob) for name, blob in result.blobs.items()}
        for name, found in detections.items():
            described[name] = {"detections": list(map(_describe_detection, found))}
        if self._as_json:
            for name, facts in described.items():
                # In one piece, so that the lines of several processes do not run into each other.
                print(json.dumps({"input": result.name, "blob": name, **facts}) + "\n", end="", flush=True)
            return
        if self._table is None:
            widest = (max(self._longest_name, result.name + "   ", key=len), max(described, key=len), "", "")
            self._table = terminal.Table(("Input", "Blob", ">Score", "Class"), [widest, ("", "", "-000.0000", "")])
        name = result.name
        for blob, facts in described.items():
            for score, text in _lines(facts):
                self._table.add((name, blob, score, text))
                name = blob = ""

    def _describe(self, blob: Tensor) -> dict[str, Any]:
        if not _is_vector(blob.shape):
            values = (blob.min(), blob.mean(), blob.max()) if blob.numel() else ()
            return {"shape": list(blob.shape), **dict(zip(("min", "mean", "max"), map(_number, values), strict=False))}
        scores, classes = blob.flatten().topk(min(self._top, blob.numel()))
        named = len(self._labels) == blob.numel()
        return {
            "top": [
                {"class": index, **({"label": self._labels[index]} if named else {}), "score": _number(score)}
                for score, index in zip(scores.tolist(), classes.tolist(), strict=True)
            ]
        }


def _describe_detection(found: Detection) -> dict[str, Any]:
    label = {} if found.label is None else {"label": found.label}
    return {"class": found.kind, **label, "score": _number(found.score), "box": found.box}


def _number(value: Tensor | float) -> float | None:
    """JSON has no NaN and no infinity."""
    return float(f"{float(value):.9g}") if math.isfinite(value) else None


def _lines(facts: dict[str, Any]) -> list[tuple[str, str]]:
    def text(number: float | None) -> str:
        return "not finite" if number is None else f"{number:.4f}"

    def name(found: dict[str, Any]) -> str:
        where = " at ({:g}, {:g}) to ({:g}, {:g})".format(*found["box"]) if "box" in found else ""
        return f"{found.get('label', found['class'])}{where}"

    if (listed := facts.get("top", facts.get("detections"))) is not None:
        return [(text(each["score"]), name(each)) for each in listed] or [("", "nothing found; see --min-score")]
    statistics = "".join(f", {name} {text(facts[name])}" for name in ("min", "mean", "max") if name in facts)
    return [("", f"an array of {terminal.size_text(facts['shape'])}{statistics}")]
