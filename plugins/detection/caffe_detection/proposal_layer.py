"""Stands in for the Python 2 layer `rpn.proposal_layer.ProposalLayer` of Faster R-CNN and R-FCN."""

import yaml
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator
from torch import Tensor

from caffe_core import LayerClass, ParameterError, Params, hookimpl, quote
from caffe_detection.common.proposing import Proposing, Rules, anchors
from caffe_detection.common.suppression import NO_BOX

# The original takes these from a configuration outside the prototxt.
_BASE_SIZE, _LEAST_SIDE, _OVERLAP = 16, 16, 0.7
_COUNTS_IN_TRAINING, _COUNTS = (12000, 2000), (6000, 300)


class PythonParams(Params):
    module: str = Field("rpn.proposal_layer", description="Never imported.")
    layer: str = Field("ProposalLayer", description="The class that this layer stands in for.")
    param_str: str = Field("", description="YAML with feat_stride (16), scales (8, 16, 32) and ratios (0.5, 1, 2).")
    share_in_parallel: bool = Field(False, description="Accepted, and has no effect.")

    @field_validator("module")
    @classmethod
    def _is_the_original(cls, module: str) -> str:
        if module.rpartition(".")[2] != "proposal_layer":
            raise ValueError(f"is {quote(module)}, but the built-in ProposalLayer is that of rpn.proposal_layer")
        return module


class Settings(Params):
    feat_stride: PositiveInt = 16
    scales: list[PositiveFloat] = Field([8.0, 16.0, 32.0], min_length=1)
    ratios: list[PositiveFloat] = Field([0.5, 1.0, 2.0], min_length=1)


class ProposalLayer(Proposing[PythonParams]):
    """Regions of interest from a region proposal network, for a `Python` layer that names this class.

    Bottoms, for A anchors: scores (1, 2A, H, W), the second half being the foreground; offsets (1, 4A, H, W);
    and (height, width, scale). Tops: R rows of (0, x1, y1, x2, y2), best first, and their scores (R, 1).
    Boxes with a side under 16 times the scale are dropped. Of the best 6000, at most 300 that overlap by no more
    than 0.7 are kept; in training, 2000 of 12000. From Ren et al., "Faster R-CNN" (2015).
    """

    image_facts = ("height", "width", "scale")
    score_shape = (1,)

    def setup(self) -> None:
        settings = _read_settings(self.params.param_str)
        first = anchors(_BASE_SIZE, settings.ratios, settings.scales, round, self.context.device)
        before, after = _COUNTS_IN_TRAINING if self.context.training else _COUNTS
        self.rules = Rules(settings.feat_stride, first, before, after, _OVERLAP)

    def screened(self, scores: Tensor, sizes: Tensor, image: Tensor) -> Tensor:
        return scores.where((sizes >= _LEAST_SIDE * image[2]).all(1), NO_BOX)


def _read_settings(text: str) -> Settings:
    try:
        return Settings.model_validate(yaml.safe_load(text.replace("!!python/tuple", "")) or {})
    except ValidationError as error:
        fault = error.errors()[0]
        where = f" at {quote(str(fault['loc'][0]))}" if fault["loc"] else ""
        raise ParameterError(
            f"param_str is wrong{where}; it takes a whole feat_stride, and lists of positive scales and ratios"
        ) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ParameterError(f"param_str is not plain YAML: {quote(text)}") from error


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [ProposalLayer]
