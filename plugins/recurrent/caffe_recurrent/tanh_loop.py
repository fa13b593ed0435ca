"""An RNN's scan with its gradient written out: three operators a step, and one product for all of Wh's gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from caffe_recurrent.onednn import linear, multiplier
from caffe_recurrent.scan import Scan, State


def rnn(scan: Scan) -> tuple[Tensor, State]:
    hidden = _TanhLoop.apply(scan.drive(), scan.cont[..., None], *scan.state, scan.wh)  # type: ignore[no-untyped-call]
    return hidden, (hidden[-1],)


class _TanhLoop(torch.autograd.Function):
    """`h[t] = tanh(drive[t] + cont[t] Wh h[t - 1])`."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, cont: Tensor, first: Tensor, wh: Tensor) -> Tensor:
        times_wh, hidden, h = multiplier(wh, len(first)), torch.empty_like(drive), first.contiguous()
        for step, driven, kept in zip(hidden, drive, cont, strict=True):
            h = torch.addcmul(driven, kept, times_wh(h), out=step).tanh_()
        ctx.save_for_backward(hidden, cont, first, wh)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, diff: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        hidden, cont, first, wh = ctx.saved_tensors
        through_wh, slopes = multiplier(wh.T, len(first)), 1 - hidden.square()
        of_drive = slopes * diff
        steps, links = of_drive.unbind(), slopes[:-1].mul_(cont[1:]).unbind()
        for time in reversed(range(len(links))):
            steps[time].addcmul_(links[time], through_wh(steps[time + 1]))
        previous = torch.cat([first[None], hidden[:-1]]).mul_(cont)
        of_wh = linear(of_drive.flatten(0, 1).T, previous.flatten(0, 1).T)
        return of_drive, None, cont[0] * through_wh(steps[0]), of_wh
