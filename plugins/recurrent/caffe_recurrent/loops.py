"""Scans a step at a time with their gradients written out, so that one product gives all of Wh's.

They take any `cont` at the same cost, and never wait for a device.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from caffe_recurrent.onednn import linear, multiplier
from caffe_recurrent.scan import Scan, State

_through_sigmoid, _through_tanh = torch.ops.aten.sigmoid_backward.grad_input, torch.ops.aten.tanh_backward.grad_input


def lstm(scan: Scan) -> tuple[Tensor, State]:
    hidden, c = _LstmLoop.apply(*_arguments(scan))  # type: ignore[no-untyped-call]
    return hidden, (hidden[-1], c)


def rnn(scan: Scan) -> tuple[Tensor, State]:
    hidden = _TanhLoop.apply(*_arguments(scan))  # type: ignore[no-untyped-call]
    return hidden, (hidden[-1],)


def _arguments(scan: Scan) -> tuple[Tensor, ...]:
    return scan.drive(), scan.cont[..., None], scan.wh, *(each.contiguous() for each in scan.state)


class _LstmLoop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, drive: Tensor, cont: Tensor, wh: Tensor, first_h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        times_wh, h, size = multiplier(wh, len(c)), first_h, c.shape[1]
        hidden, steps = c.new_empty(len(drive), *c.shape), []
        for output, driven, kept in zip(hidden, drive, cont, strict=True):
            gates = torch.addcmul(driven, kept, times_wh(h))
            gates[:, : 3 * size].sigmoid_()
            i, f, o, g = gates.chunk(4, dim=1)
            carried = kept * c
            c = (f * carried).addcmul_(i, g.tanh_())
            squashed = c.tanh()
            h = torch.mul(o, squashed, out=output)
            if any(ctx.needs_input_grad):
                steps.append((kept, carried, i, f, o, g, squashed))
        ctx.save_for_backward(hidden, cont, wh, first_h)
        ctx.steps = steps
        return hidden, c

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, diff: Tensor, of_c: Tensor) -> tuple[Tensor | None, ...]:
        hidden, cont, wh, first_h = ctx.saved_tensors
        through_wh, of_h = multiplier(wh.T, len(first_h)), torch.zeros_like(first_h)
        of_drive = hidden.new_empty(*hidden.shape[:2], len(wh))
        for time, (kept, carried, i, f, o, g, squashed) in reversed(list(enumerate(ctx.steps))):
            of_i, of_f, of_o, of_g = of_drive[time].chunk(4, dim=1)
            of_h += diff[time]
            _through_sigmoid(of_h * squashed, o, grad_input=of_o)
            of_c = _through_tanh(of_h * o, squashed, grad_input=of_h).add_(of_c)
            _through_sigmoid(of_c * g, i, grad_input=of_i)
            _through_sigmoid(of_c * carried, f, grad_input=of_f)
            _through_tanh(of_c * i, g, grad_input=of_g)
            of_h, of_c = through_wh(of_drive[time]).mul_(kept), of_c.mul_(f).mul_(kept)
        return of_drive, None, _of_wh(of_drive, hidden, cont, first_h), of_h, of_c


class _TanhLoop(torch.autograd.Function):
    """`h[t] = tanh(drive[t] + cont[t] Wh h[t - 1])`."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, cont: Tensor, wh: Tensor, first: Tensor) -> Tensor:
        times_wh, hidden, h = multiplier(wh, len(first)), drive.clone(), first
        for step, kept in zip(hidden, cont, strict=True):
            h = step.addcmul_(kept, times_wh(h)).tanh_()
        ctx.save_for_backward(hidden, cont, wh, first)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, diff: Tensor) -> tuple[Tensor | None, ...]:
        hidden, cont, wh, first = ctx.saved_tensors
        through_wh, slopes = multiplier(wh.T, len(first)), 1 - hidden.square()
        of_drive = slopes * diff
        steps, links = of_drive.unbind(), slopes[:-1].mul_(cont[1:]).unbind()
        for time in reversed(range(len(links))):
            steps[time].addcmul_(links[time], through_wh(steps[time + 1]))
        return of_drive, None, _of_wh(of_drive, hidden, cont, first), cont[0] * through_wh(steps[0])


def _of_wh(of_drive: Tensor, hidden: Tensor, cont: Tensor, first_h: Tensor) -> Tensor:
    previous = torch.cat([first_h[None], hidden[:-1]]).mul_(cont)
    return linear(of_drive.flatten(0, 1).T, previous.flatten(0, 1).T)
