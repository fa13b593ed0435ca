"""One step of an LSTM, for nets that unroll themselves."""

from torch import Tensor

from caffe_core import Blocks, Layer, LayerClass, Shape, ShapeError, hookimpl
from caffe_recurrent.stepwise import lstm_cell


class LSTMUnit(Layer[Blocks]):
    """From the last c (1, N, H), the gates' sums i, f, o, g (1, N, 4H) and cont (1, N), gives c and h (1, N, H).

    `c = cont sigmoid(f) c + sigmoid(i) tanh(g)`, and `h = sigmoid(o) tanh(c)`.
    """

    bottoms = 3
    tops = 2

    def reshape(self, c: Shape, gates: Shape, cont: Shape) -> list[Shape]:
        if len(c) != 3 or (c[0], gates, cont) != (1, (1, c[1], 4 * c[2]), c[:2]):
            raise ShapeError(f"needs c (1, N, H), gates (1, N, 4H) and cont (1, N), not {c}, {gates} and {cont}")
        return [c, c]

    def forward(self, c: Tensor, gates: Tensor, cont: Tensor) -> tuple[Tensor, Tensor]:
        h, c = lstm_cell(gates, cont.detach()[..., None] * c)
        return c, h


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [LSTMUnit]
