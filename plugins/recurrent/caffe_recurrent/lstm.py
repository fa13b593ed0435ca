"""Long short-term memory."""

from torch import Tensor

from caffe_core import LayerClass, Pass, hookimpl
from caffe_recurrent import kernels
from caffe_recurrent.recurrent import KEEP_PACKED_WEIGHTS, Recurrent
from caffe_recurrent.scan import Scan, State


class LSTM(Recurrent):
    """Runs N streams for T steps: x (T, N, ...) and cont (T, N) become h (T, N, H).

        i, f, o, g = Wx x + b + Ws static + Wh (cont h)
        c = cont sigmoid(f) c + sigmoid(i) tanh(g)
        h = sigmoid(o) tanh(c)

    So cont is 0 where a sequence starts, and 1 where it goes on, from the last call too. A third bottom is the
    static input (N, ...). Under `expose_hidden` the bottoms end with h0 and c0, and the tops with hT and cT.

    Blobs: Wx (4H, D), b (4H), Ws (4H, S) if there is a static input, Wh (4H, H).
    From Hochreiter and Schmidhuber (1997), in the form of Donahue et al., "Long-term Recurrent Convolutional
    Networks" (2015).
    """

    state_names = ("h", "c")
    gates = 4

    def run(self, scan: Scan, *output_weights: Tensor) -> tuple[Tensor, State]:
        return kernels.lstm(scan)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [LSTM]


@hookimpl
def caffe_passes() -> list[Pass]:
    return [KEEP_PACKED_WEIGHTS]
