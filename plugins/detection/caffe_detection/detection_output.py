"""SSD's last layer, which turns offsets and scores into detections."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caffe_core import Layer, LayerClass, NumberedFrom, Params, Shape, ShapeError, between, hookimpl
from caffe_detection.common.boxes import moved, sides
from caffe_detection.common.suppression import NO_BOX, best, suppress

_UNUSED = "Accepted, and has no effect: the layer neither writes nor draws."


class Suppression(Params):
    nms_threshold: float = Field(0.3, ge=0, description="The most that two detections of a class may overlap.")
    top_k: int = Field(-1, description="How many boxes of each class go into suppression; -1 for all.")
    eta: float = Field(1, gt=0, le=1, description="Multiplies the threshold after each kept box, while above 0.5.")


class Resize(Params):
    prob: float = 1
    resize_mode: str = "WARP"
    height: int = 0
    width: int = 0
    height_scale: int = 0
    width_scale: int = 0
    pad_mode: str = "CONSTANT"
    pad_value: list[float] = []
    interp_mode: list[str] = []


class SaveOutput(Params):
    output_directory: str = ""
    output_name_prefix: str = ""
    output_format: str = ""
    label_map_file: str = ""
    name_size_file: str = ""
    num_test_image: int = 0
    resize_param: Resize | None = None


class DetectionOutputParams(Params):
    num_classes: int = Field(gt=0, le=1_000_000, description="The background included.")
    share_location: bool = Field(True, description="All classes have the same offsets.")
    background_label_id: int = Field(0, description="The class that is never reported; -1 for none.")
    nms_param: Suppression = Field(Suppression(), description="How overlapping boxes are thinned out.")
    code_type: Annotated[Literal["CORNER", "CENTER_SIZE", "CORNER_SIZE"], NumberedFrom(1)] = Field(
        "CORNER", description="Offsets move the corners; the centre and size; or the corners in units of the size."
    )
    variance_encoded_in_target: bool = Field(False, description="Do not multiply the offsets by the variances.")
    keep_top_k: int = Field(-1, description="The most detections for each image; -1 for no limit.")
    confidence_threshold: float | None = Field(None, description="A box needs a score above this.")
    clip: bool = Field(False, description="OpenCV's addition: clip the boxes to the image before suppression.")
    save_output_param: SaveOutput | None = Field(None, description=_UNUSED)
    visualize: bool = Field(False, description=_UNUSED)
    visualize_threshold: float | None = Field(None, description=_UNUSED)
    save_file: str = Field("", description=_UNUSED)


class DetectionOutput(Layer[DetectionOutputParams]):
    """Moves the priors by their offsets, and keeps the best boxes of each class that do not overlap.

    Bottoms: offsets (N, 4P), scores (N, P num_classes) and PriorBox's top; a fourth, the image, is not used.
    The top is (1, 1, K, 7), and K depends on the data. Its rows are (image, class, score, x1, y1, x2, y2), ordered
    by image, class and falling score. If the whole batch has none, each image gets its index and six -1.
    From Liu et al., "SSD" (2016).
    """

    bottoms = between(3, 4)
    data_dependent = True

    def setup(self) -> None:
        labels = torch.arange(self.params.num_classes)
        self._labels = labels[labels != self.params.background_label_id].to(self.context.device)

    def reshape(self, offsets: Shape, scores: Shape, priors: Shape, image: Shape = ()) -> Shape:
        if len(priors) < 3 or not priors[0] or priors[1] != 2 or math.prod(priors[2:]) % 4:
            raise ShapeError(f"the third bottom needs boxes and variances, as (1, 2, 4P), not shape {priors}")
        count, classes = math.prod(priors[2:]) // 4, self.params.num_classes
        if not offsets or offsets[:1] != scores[:1]:
            raise ShapeError(f"needs offsets and scores for the same batch, not of shapes {offsets} and {scores}")
        each = 4 if self.params.share_location else 4 * classes
        for name, shape, needed in (("offsets", offsets, count * each), ("scores", scores, count * classes)):
            if math.prod(shape[1:]) != needed:
                raise ShapeError(f"{count} priors and {classes} classes need {needed} {name}, not shape {shape}")
        return 1, 1, 1, 7

    def forward(self, offsets: Tensor, scores: Tensor, priors: Tensor, image: Tensor | None = None) -> Tensor:
        params, nms, batch = self.params, self.params.nms_param, len(scores)
        priors = priors.detach()[0].reshape(2, -1, 4)
        scores = scores.detach().reshape(batch, priors.shape[1], params.num_classes).mT.index_select(1, self._labels)
        threshold = NO_BOX if params.confidence_threshold is None else params.confidence_threshold
        passing = int((scores > threshold).sum(-1).max()) if scores.numel() else 0
        if not passing or not nms.top_k or not params.keep_top_k:
            return functional.pad(torch.arange(batch).to(scores)[:, None], (0, 6), value=-1)[None, None]

        order = best(scores, passing if nms.top_k < 0 else min(passing, nms.top_k))
        scores = scores.gather(-1, order)
        boxes = self.boxes(offsets.detach(), priors, order)
        most = params.keep_top_k if params.keep_top_k > 0 else None
        kept = suppress(boxes, scores.where(scores > threshold, NO_BOX), nms.nms_threshold, most=most, eta=nms.eta)
        found = item, label, _ = kept.nonzero(as_tuple=True)
        return torch.column_stack([item, self._labels[label], scores[found], boxes[found]])[None, None]

    def boxes(self, offsets: Tensor, priors: Tensor, order: Tensor) -> Tensor:
        """Where the offsets move the priors in `order`, which is (images, classes, count). `priors` is (2, P, 4)."""
        params = self.params
        offsets = offsets.reshape(order.shape[0], priors.shape[1], -1, 4).transpose(1, 2)
        offsets = offsets if params.share_location else offsets.index_select(1, self._labels)
        offsets = offsets.expand(*order.shape[:2], -1, 4).gather(2, order[..., None].expand(*order.shape, 4))
        boxes, variances = priors.index_select(1, order.flatten()).view(2, *order.shape, 4).unbind()
        if not params.variance_encoded_in_target:
            offsets = offsets * variances
        if params.code_type == "CENTER_SIZE":
            boxes = moved(boxes, offsets)
        else:
            boxes = boxes + (offsets if params.code_type == "CORNER" else offsets * sides(boxes).tile(2))
        return boxes.clamp(0, 1) if params.clip else boxes


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [DetectionOutput]
