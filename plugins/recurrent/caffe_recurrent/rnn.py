"""The plain recurrent layer."""

from torch import Tensor

from caffe_core import LayerClass, Pass, Weight, hookimpl
from caffe_recurrent import kernels
from caffe_recurrent.onednn import linear
from caffe_recurrent.recurrent import KEEP_PACKED_WEIGHTS, Recurrent
from caffe_recurrent.scan import Scan, State


class RNN(Recurrent):
    """Runs N streams for T steps: x (T, N, ...) and cont (T, N) become o (T, N, H).

        h = tanh(Wx x + b + Ws static + Wh (cont h))
        o = tanh(Wo h + bo)

    Its bottoms and tops are LSTM's, without c. Unlike `torch.nn.RNN` it gives o, not h.

    Blobs: Wx (H, D), b (H), Ws (H, S) if there is a static input, Wh (H, H), Wo (H, H), bo (H).
    """

    state_names = ("h",)
    gates = 1

    def output_weights(self) -> list[Weight]:
        params, size = self.params, self.params.num_output
        return [Weight((size, size), params.weight_filler), Weight((size,), params.bias_filler)]

    def run(self, scan: Scan, *output_weights: Tensor) -> tuple[Tensor, State]:
        hidden, state = kernels.rnn(scan)
        return linear(hidden, *output_weights).tanh(), state


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [RNN]


@hookimpl
def caffe_passes() -> list[Pass]:
    return [KEEP_PACKED_WEIGHTS]
