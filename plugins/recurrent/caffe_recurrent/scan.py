"""What a kernel has to compute, apart from how."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from caffe_recurrent.onednn import linear

T = TypeVar("T")

Packed = dict[Hashable, Any]
State = tuple[Tensor, ...]
"""h, and for an LSTM c, each (N, H)."""


@dataclass(frozen=True)
class Scan:
    """One layer, in one direction, over T steps of N streams. A kernel returns every h (T, N, H) and the last state.

    Each step multiplies the state by `cont`, and makes the next from `Wx x + b + Ws static + Wh h`. That sum has G
    values: H for an RNN, and the gates i, f, o, g for an LSTM.
    """

    x: Tensor
    """(T, N, D)"""
    cont: Tensor
    """(T, N)"""
    static: Tensor | None
    """(N, S)"""
    state: State
    wx: Tensor
    bias: Tensor
    ws: Tensor | None
    wh: Tensor
    packed: Packed | None
    """The forms of the weights that kernels have made. None unless they are constants and no gradient is wanted."""

    def once(self, pack: Callable[..., T], *options: Hashable) -> T:
        """`pack(scan, *options)`, which must depend on nothing of the scan but its weights."""
        if self.packed is None:
            return pack(self, *options)
        if (pack, options) not in self.packed:
            self.packed[pack, options] = pack(self, *options)
        result: T = self.packed[pack, options]
        return result

    def drive(self) -> Tensor:
        """The part of the sum that does not depend on the state, for all steps at once: (T, N, G)."""
        drive = linear(self.x, self.wx, self.bias)
        return drive if self.static is None or self.ws is None else drive + linear(self.static, self.ws)
