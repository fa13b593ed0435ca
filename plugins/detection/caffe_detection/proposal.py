"""PVANet's built-in form of Faster R-CNN's proposal layer."""

import math

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from caffe_core import LayerClass, Params, hookimpl
from caffe_detection.common.proposing import Proposing, Rules, anchors


class ProposalParams(Params, allow_inf_nan=False):
    feat_stride: PositiveInt = Field(16, description="The image's pixels for each cell of the map.")
    base_size: PositiveInt = Field(16, description="The side of a square anchor at scale 1.")
    min_size: NonNegativeInt = Field(16, description="A box with a shorter side, before scaling, gets score 0.")
    ratio: list[PositiveFloat] = Field(description="The anchors' heights over their widths.")
    scale: list[PositiveFloat] = Field(description="The anchors' sizes, in units of base_size.")
    pre_nms_topn: PositiveInt = Field(6000, description="How many boxes go into suppression.")
    post_nms_topn: PositiveInt = Field(300, description="The most that come out.")
    nms_thresh: float = Field(0.7, ge=0, description="The most that two regions may overlap.")


class Proposal(Proposing[ProposalParams]):
    """Regions of interest from a region proposal network, for one image.

    Bottoms, for A anchors: scores (1, 2A, H, W), the second half being the foreground; offsets (1, 4A, H, W);
    and (height, width, scale_h, scale_w). Tops: R rows of (0, x1, y1, x2, y2), best first, and their scores (R).
    R depends on the data. From Kim et al., "PVANET" (2016).
    """

    image_facts = ("height", "width", "scale_h", "scale_w")
    score_shape = ()

    def setup(self) -> None:
        params = self.params
        first = anchors(params.base_size, params.ratio, params.scale, _half_up, self.context.device)
        self.rules = Rules(params.feat_stride, first, params.pre_nms_topn, params.post_nms_topn, params.nms_thresh)

    def screened(self, scores: Tensor, sizes: Tensor, image: Tensor) -> Tensor:
        return scores * (sizes >= self.params.min_size * image[2:4].flip(0)).all(1)


def _half_up(value: float) -> int:
    return math.floor(value + 0.5)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Proposal]
