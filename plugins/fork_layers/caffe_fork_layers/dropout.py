"""Dropout with the fields of Faster R-CNN and Bayesian SegNet."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caffe_core import ChannelAffine, Identity, LayerClass, Trait, hookimpl
from caffe_standard_layers import dropout as standard


class DropoutParams(standard.DropoutParams):
    scale_train: bool = Field(True, description="If false, kept values are not scaled up; a test scales all down.")
    sample_weights_test: bool = Field(False, description="Drop values outside the train phase too.")


class Dropout(standard.Dropout):
    """Dropout, times `1 - dropout_ratio` under `scale_train: false`, and in every phase under `sample_weights_test`."""

    params_type = DropoutParams
    params: DropoutParams

    def setup(self) -> None:
        self.random = self.context.training or self.params.sample_weights_test
        self._factor = 1.0 if self.params.scale_train else 1 - self.params.dropout_ratio

    def forward(self, bottom: Tensor) -> Tensor:
        top = functional.dropout(bottom, self.params.dropout_ratio, self.random)
        return top if self.params.scale_train else top * self._factor

    def trait(self, rank: int) -> Trait | None:
        if self.random:
            return None
        return Identity() if self.params.scale_train else ChannelAffine(self._factor)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Dropout]
