"""A table of learned vectors."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caffe_core import Filler, Layer, LayerClass, Params, Shape, Weight, as_indices, hookimpl


class EmbedParams(Params):
    num_output: int = Field(gt=0, description="The length of each vector.")
    input_dim: int = Field(gt=0, description="The number of vectors.")
    bias_term: bool = Field(True, description="Whether to add a bias to each vector.")
    weight_filler: Filler | None = Field(None, description="Constant 0 if not given.")
    bias_filler: Filler | None = Field(None, description="Constant 0 if not given.")


class Embed(Layer[EmbedParams]):
    """Looks up each value of the bottom as a row's number: (...) becomes (..., num_output).

    Blobs: the table (input_dim, num_output), then a bias (num_output).
    """

    def reshape(self, bottom: Shape) -> Shape:
        return (*bottom, self.params.num_output)

    def weights(self, bottom: Shape) -> list[Weight]:
        params = self.params
        table = Weight((params.input_dim, params.num_output), params.weight_filler)
        return [table, Weight((params.num_output,), params.bias_filler)] if params.bias_term else [table]

    def forward(self, bottom: Tensor, table: Tensor, bias: Tensor | None = None) -> Tensor:
        vectors = functional.embedding(as_indices(bottom, len(table), "index", self.context.place), table)
        return vectors if bias is None else vectors + bias


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Embed]
