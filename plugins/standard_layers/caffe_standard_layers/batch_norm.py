"""Batch normalisation, without the scale and shift that a Scale layer adds."""

from collections.abc import Callable
from functools import partial

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import (
    Activation,
    ChannelAffine,
    Layer,
    LayerClass,
    Params,
    Pass,
    Plan,
    Shape,
    ShapeError,
    Stage,
    Trait,
    Weight,
    hookimpl,
)
from caffe_standard_layers.common.channels import along_channels
from caffe_standard_layers.scale import Scale
from caffe_standard_layers.tuning.affines import MERGE_AFFINES


class BatchNormParams(Params):
    use_global_stats: bool | None = Field(
        None, description="Use the stored statistics, not the batch's. If not given, true outside the train phase."
    )
    moving_average_fraction: float = Field(0.999, description="How much of the stored sums each batch keeps.")
    eps: float = Field(1e-5, ge=0, description="Added to the variance.")


class BatchNorm(Layer[BatchNormParams]):
    """`(x - mean) / sqrt(variance + eps)` for each channel, which is axis 1.

    Blobs, never learned: a sum of means (C), a sum of variances (C), and the weight (1) that both are divided by.
    From Ioffe and Szegedy, "Batch Normalization" (2015).
    """

    state_is_in_weights = True

    def setup(self) -> None:
        stored = self.params.use_global_stats
        self.stateful = self.context.training if stored is None else not stored

    def reshape(self, bottom: Shape) -> Shape:
        if not bottom:
            raise ShapeError("needs a bottom with at least one axis")
        return bottom

    def weights(self, bottom: Shape) -> list[Weight]:
        channels = bottom[1:2] or (1,)
        return [Weight(shape, learned=False) for shape in (channels, channels, (1,))]

    def forward(self, bottom: Tensor, means: Tensor, variances: Tensor, weight: Tensor) -> Tensor:
        if self.stateful:
            return self.normalise_batch(bottom, means, variances, weight)
        mean, scale = self._stored(means, variances, weight)
        return (bottom - along_channels(mean, bottom)) * along_channels(scale, bottom)

    def trait(self, rank: int, means: Tensor, variances: Tensor, weight: Tensor) -> Trait | None:
        mean, scale = self._stored(means, variances, weight)
        return ChannelAffine(scale, -mean * scale) if rank > 1 else None

    def normalise_batch(
        self,
        bottom: Tensor,
        means: Tensor,
        variances: Tensor,
        weight: Tensor,
        scale: Tensor | None = None,
        shift: Tensor | None = None,
    ) -> Tensor:
        """Normalises by the batch's own statistics, and adds them to the stored sums."""
        if not bottom.numel():
            return bottom.clone()
        batch = bottom if bottom.ndim > 1 else bottom[:, None]
        mean, variance = means.new_zeros(2, len(means))
        if batch.numel() > len(means):
            # A momentum of 1 leaves the batch's mean and unbiased variance in the two buffers.
            top = torch.batch_norm(batch, scale, shift, mean, variance, True, 1.0, self.params.eps, True)
        else:  # torch has no variance for one value a channel
            mean, top = batch.detach().flatten(), batch * 0 + (0 if shift is None else along_channels(shift, batch))
        torch._foreach_mul_([means, variances, weight], self.params.moving_average_fraction)
        torch._foreach_add_([means, variances], [mean, variance])
        weight.add_(1)
        return top if bottom.ndim > 1 else top[:, 0]

    def _stored(self, means: Tensor, variances: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        factor = torch.where(weight == 0, 0, 1 / weight)
        return means * factor, (variances * factor + self.params.eps).rsqrt()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [BatchNorm]


def _join_with_scale(plan: Plan) -> None:
    """On a batch's own statistics, torch's kernel does the Scale layer's work too, forward and backward."""
    for step, layer in plan.steps_of(BatchNorm):
        later = plan.next_step(step)
        if layer.stateful and later and isinstance(later.layer, Scale) and type(later.layer).forward is Scale.forward:
            rank, scale = len(plan.shapes[step.outputs[0]]), later.nodes[0]
            if rank > 1 and len(scale.bottoms) == 1 == len(scale.weights[0].shape) == later.layer.params.axis % rank:
                joined = plan.fuse([step, later], layer.normalise_batch, [*step.inputs, *later.inputs[1:]])
                if (last := plan.next_step(joined)) and plan.trait(last) == Activation("relu"):
                    plan.fuse([joined, last], partial(_rectified, joined.run), joined.inputs)


def _rectified(normalise: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    return normalise(*inputs).relu_()  # the normalisation's gradient does not need its top


@hookimpl
def caffe_passes() -> list[Pass]:
    return [MERGE_AFFINES, Pass(_join_with_scale, Stage.FUSE, differentiable=True)]
