"""SSD's DetectionOutput around ONNX's own suppression, since the layer's loops depend on the data."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from caffe_export.errors import ExportError

_NO_BOX = torch.finfo(torch.float32).min


def detection_output(
    layer: Any, offsets: Tensor, scores: Tensor, priors: Tensor, image: Tensor | None = None
) -> Tensor:
    params, nms, batch = layer.params, layer.params.nms_param, scores.shape[0]
    if nms.eta != 1:
        raise ExportError("ONNX's suppression has a fixed threshold, so eta must be 1")
    labels = torch.tensor([label for label in range(params.num_classes) if label != params.background_label_id])
    scores = scores.reshape(batch, -1, params.num_classes).mT.index_select(1, labels)
    scores, order = _best(scores, nms.top_k)
    boxes = layer.boxes(offsets, priors[0].reshape(2, -1, 4), order)

    threshold = _NO_BOX if params.confidence_threshold is None else params.confidence_threshold
    kept = _suppress(boxes.flatten(0, 1), scores.flatten(0, 1), nms.nms_threshold, threshold).reshape(batch, -1)
    if params.keep_top_k >= 0:
        _, leaders = _best(scores.flatten(1).where(kept > 0, _NO_BOX), params.keep_top_k)
        kept = kept * torch.zeros_like(kept).scatter(1, leaders, 1.0)

    items = torch.arange(batch, dtype=torch.float32)
    facts = torch.stack([items[:, None, None].expand_as(scores), labels.float()[:, None].expand_as(scores), scores], -1)
    # Each image has a row that says "nothing", for when the whole batch has no detection.
    rows = torch.cat([torch.cat([facts, boxes], -1).reshape(-1, 7), functional.pad(items[:, None], (0, 6), value=-1)])
    shown = torch.cat([kept.flatten(), (1 - kept.max()).expand(batch)])
    return rows.index_select(0, shown.nonzero()[:, 0])[None, None]


def _best(scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Along the last axis, best first. In ONNX, as in the layer, the earlier wins a tie."""
    count = scores.shape[-1]
    values, positions = scores.topk(count if most < 0 else torch.sym_min(count, most))
    return values, positions


def _suppress(boxes: Tensor, scores: Tensor, overlap: float, threshold: float) -> Tensor:
    """1 for each box that stays and 0 for the others, from boxes (groups, count, 4) and scores (groups, count)."""
    limits = (
        torch.tensor([torch.iinfo(torch.int32).max]),
        torch.tensor([float(overlap)]),
        torch.tensor([float(threshold)]),
    )
    # A shape with a size that depends on the data, as the operator's result has.
    found = (scores > threshold).nonzero().shape[0], 3
    chosen = torch.onnx.ops.symbolic(
        "NonMaxSuppression", [boxes, scores[:, None], *limits], dtype=torch.int64, shape=found
    )
    places = chosen[:, 0] * scores.shape[1] + chosen[:, 2]
    return torch.zeros_like(scores).flatten().scatter(0, places, torch.ones_like(places, dtype=scores.dtype))
