"""The fully connected layer."""

import math

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caffe_core import Filler, Layer, LayerClass, Params, Pass, Plan, Shape, Stage, Weight, axis_of, hookimpl
from caffe_standard_layers.tuning.inner_products import fuse_inner_product
from caffe_standard_layers.tuning.quantising import QUANTISE


class InnerProductParams(Params):
    num_output: int = Field(gt=0, description="The number of outputs.")
    bias_term: bool = Field(True, description="Whether to add a bias to each output.")
    axis: int = Field(1, description="The first of the axes that are flattened into one.")
    transpose: bool = Field(False, description="Whether the weights are stored as (K, num_output).")
    weight_filler: Filler | None = Field(None, description="Constant 0 if not given.")
    bias_filler: Filler | None = Field(None, description="Constant 0 if not given.")


class InnerProduct(Layer[InnerProductParams]):
    """`W x + b`, where x is the K values from `axis` on: (..., K) becomes (..., num_output).

    Blobs: W (num_output, K), then b (num_output).
    """

    @property
    def itemwise(self) -> bool:  # type: ignore[override]
        return self.params.axis > 0

    def reshape(self, bottom: Shape) -> Shape:
        return (*bottom[: axis_of(bottom, self.params.axis)], self.params.num_output)

    def weights(self, bottom: Shape) -> list[Weight]:
        params = self.params
        shape = (params.num_output, math.prod(bottom[axis_of(bottom, params.axis) :]))
        matrix = Weight(shape[::-1] if params.transpose else shape, params.weight_filler)
        return [matrix, Weight((params.num_output,), params.bias_filler)] if params.bias_term else [matrix]

    def forward(self, bottom: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return functional.linear(bottom.flatten(self.params.axis), weight.T if self.params.transpose else weight, bias)

    def multiply_adds(self, bottom: Shape) -> int:
        return math.prod(bottom) * self.params.num_output


def _fuse_inner_products(plan: Plan) -> None:
    for step, layer in plan.steps_of(InnerProduct):
        fuse_inner_product(plan, step, layer.params.transpose)


@hookimpl
def caffe_passes() -> list[Pass]:
    return [Pass(_fuse_inner_products, Stage.FUSE), QUANTISE]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [InnerProduct]
