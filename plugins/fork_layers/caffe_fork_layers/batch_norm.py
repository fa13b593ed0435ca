"""The forks' BatchNorms, which have a scale and a shift of their own."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, model_validator
from torch import Tensor

from caffe_core import ChannelAffine, Filler, LayerClass, Shape, Trait, Weight, hookimpl
from caffe_fork_layers.common.statistics import applied, channels_of, follow, moments, standardising
from caffe_standard_layers.batch_norm import BatchNorm, BatchNormParams
from caffe_standard_layers.common.engine import Engine


class NVBatchNormParams(BatchNormParams):
    use_global_stats: bool | None = Field(None, description="Accepted, and has no effect: the phase decides.")
    scale_bias: bool = Field(False, description="Learn a scale and a shift. Either filler implies it.")
    scale_filler: Filler | None = Field(None, description="Constant 1 if not given.")
    bias_filler: Filler | None = Field(None, description="Constant 0 if not given.")
    engine: Engine = "DEFAULT"

    @model_validator(mode="after")
    def _is_meant(self) -> Self:
        if self.model_fields_set.isdisjoint({"scale_bias", "scale_filler", "bias_filler"}):
            raise ValueError("NVCaffe's BatchNorm needs scale_bias, scale_filler or bias_filler")
        return self


class NVBatchNorm(BatchNorm):
    """NVCaffe's: `scale * (x - mean) / sqrt(variance + eps) + shift`, with eps at least 1e-5.

    Blobs: the mean (C) and the variance (C), which are used as they are; one value that is not used; and under
    `scale_bias` the scale (C) and the shift (C).
    """

    type_name = "BatchNorm"
    params_type = NVBatchNormParams
    params: NVBatchNormParams

    def setup(self) -> None:
        self.stateful = self.context.training
        self._eps = max(self.params.eps, 1e-5)
        self._batches = 0

    def weights(self, bottom: Shape) -> list[Weight]:
        shape, params = (channels_of(bottom),), self.params
        stored = [Weight(shape, learned=False), Weight(shape, learned=False), Weight((1,), default=1, learned=False)]
        learned = [Weight(shape, params.scale_filler, default=1), Weight(shape, params.bias_filler)]
        return stored + learned if params.scale_bias or params.scale_filler or params.bias_filler else stored

    def forward(self, bottom: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, *learned: Tensor) -> Tensor:
        statistics = moments(bottom) if self.stateful else (mean, variance)
        if self.stateful:
            self._batches += 1
            # The fork starts its averages afresh from each of the first two batches.
            kept = self.params.moving_average_fraction if self._batches > 2 else 0
            for stored, latest in zip((mean, variance), statistics, strict=True):
                follow(stored, latest, kept)
        return applied(standardising(*statistics, self._eps, *learned), bottom)

    def trait(self, rank: int, mean: Tensor, variance: Tensor, weight: Tensor, *learned: Tensor) -> Trait | None:
        return standardising(mean, variance, self._eps, *learned)

    def get_state(self) -> dict[str, Tensor | int | float]:
        return {"batches": self._batches}

    def set_state(self, state: Mapping[str, Tensor | int | float]) -> None:
        self._batches = int(state["batches"])


class IntelBatchNormParams(BatchNormParams):
    use_weight_bias: bool = Field(False, description="Learn a scale. If not given, bias_term or filler implies it.")
    bias_term: bool = Field(True, description="Learn a shift with the scale.")
    filler: Filler | None = Field(None, description="For the scale. Constant 1 if not given.")
    bias_filler: Filler | None = Field(None, description="Constant 0 if not given.")
    engine: Engine = "DEFAULT"

    @model_validator(mode="after")
    def _is_meant(self) -> Self:
        if self.bias_filler and not self.is_affine:
            raise ValueError("Intel's BatchNorm takes bias_filler only with filler, bias_term or use_weight_bias")
        return self

    @property
    def is_affine(self) -> bool:
        given = self.model_fields_set
        return self.use_weight_bias if "use_weight_bias" in given else not given.isdisjoint({"bias_term", "filler"})


class IntelBatchNorm(BatchNorm):
    """Intel's: the standard layer, which may name an `engine`, and may go on to a scale and a shift.

    Blobs: the standard three; then the scale (C), and under `bias_term` the shift (C).
    """

    type_name = "BatchNorm"
    params_type = IntelBatchNormParams
    params: IntelBatchNormParams

    def weights(self, bottom: Shape) -> list[Weight]:
        shape, params = (channels_of(bottom),), self.params
        learned = [Weight(shape, params.filler, default=1), Weight(shape, params.bias_filler)]
        return super().weights(bottom) + learned[: params.is_affine * (1 + params.bias_term)]

    def forward(self, bottom: Tensor, means: Tensor, variances: Tensor, weight: Tensor, *learned: Tensor) -> Tensor:
        top = super().forward(bottom, means, variances, weight)
        return applied(ChannelAffine(*learned), top) if learned else top

    def trait(self, rank: int, means: Tensor, variances: Tensor, weight: Tensor, *learned: Tensor) -> Trait | None:
        stored = super().trait(rank, means, variances, weight)
        return stored.then(ChannelAffine(*learned)) if isinstance(stored, ChannelAffine) else None


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [NVBatchNorm, IntelBatchNorm]
