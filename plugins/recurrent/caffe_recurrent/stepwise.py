"""The recurrences as they are defined, a step at a time. They take any `cont` and never wait for a device."""

from collections.abc import Callable

import torch
from torch import Tensor

from caffe_recurrent.onednn import linear
from caffe_recurrent.scan import Scan, State


def lstm_cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """The next h and c, from the gates' sums in Caffe's order."""
    ifo, g = gates.split([3 * c.shape[-1], c.shape[-1]], dim=-1)
    i, f, o = ifo.sigmoid().chunk(3, dim=-1)
    c = torch.addcmul(f * c, i, g.tanh())
    return o * c.tanh(), c


def lstm(scan: Scan) -> tuple[Tensor, State]:
    return _loop(scan, lstm_cell)


def rnn(scan: Scan) -> tuple[Tensor, State]:
    return _loop(scan, lambda total: (total.tanh(),))


def _loop(scan: Scan, cell: Callable[..., State]) -> tuple[Tensor, State]:
    state, outputs = scan.state, []
    for drive, cont in zip(scan.drive(), scan.cont[..., None], strict=True):
        h, *rest = (cont * each for each in state)
        state = cell(drive + linear(h, scan.wh), *rest)
        outputs.append(state[0])
    return torch.stack(outputs) if outputs else state[0].expand(0, -1, -1), state
