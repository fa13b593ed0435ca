"""Caffe's six update rules, each over all weights at once.

A rule turns the gradients g into the updates u, in place, and moves its histories h and v. Each weight has its own
rate r. torch.optim will not do: its SGD keeps the rate outside the history, and its Adam adds delta elsewhere.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from caffe_training.params import SolverParams

Tensors = list[Tensor]


def sgd(params: SolverParams, iteration: int, r: list[float], g: Tensors, h: Tensors) -> None:
    """h = m h + r g; u = h"""
    torch._foreach_mul_(g, r)
    torch._foreach_add_(g, h, alpha=params.momentum)
    torch._foreach_copy_(h, g)


def nesterov(params: SolverParams, iteration: int, r: list[float], g: Tensors, h: Tensors) -> None:
    """h = m h + r g; u = m h + r g"""
    torch._foreach_mul_(g, r)
    torch._foreach_mul_(h, params.momentum)
    torch._foreach_add_(h, g)
    torch._foreach_add_(g, h, alpha=params.momentum)


def adagrad(params: SolverParams, iteration: int, r: list[float], g: Tensors, h: Tensors) -> None:
    """h += g²; u = r g / (√h + d)"""
    torch._foreach_addcmul_(h, g, g)
    _scale(g, r, h, params.delta)


def rmsprop(params: SolverParams, iteration: int, r: list[float], g: Tensors, h: Tensors) -> None:
    """h = q h + (1 - q) g²; u = r g / (√h + d)"""
    _average_squares(h, g, params.rms_decay)
    _scale(g, r, h, params.delta)


def adadelta(params: SolverParams, iteration: int, r: list[float], g: Tensors, h: Tensors, v: Tensors) -> None:
    """h = m h + (1 - m) g²; e = g √((v + d) / (h + d)); v = m v + (1 - m) e²; u = r e"""
    _average_squares(h, g, params.momentum)
    ratios = torch._foreach_add(v, params.delta)
    torch._foreach_div_(ratios, torch._foreach_add(h, params.delta))
    torch._foreach_sqrt_(ratios)
    torch._foreach_mul_(g, ratios)
    _average_squares(v, g, params.momentum)
    torch._foreach_mul_(g, r)


def adam(params: SolverParams, iteration: int, r: list[float], g: Tensors, h: Tensors, v: Tensors) -> None:
    """h = m h + (1 - m) g; v = q v + (1 - q) g²; u = r √(1 - qᵗ) / (1 - mᵗ) h / (√v + d), with t from 1"""
    torch._foreach_lerp_(h, g, 1 - params.momentum)
    _average_squares(v, g, params.momentum2)
    correction = math.sqrt(1 - params.momentum2 ** (iteration + 1)) / (1 - params.momentum ** (iteration + 1))
    torch._foreach_copy_(g, h)
    _scale(g, [correction * rate for rate in r], v, params.delta)


def _average_squares(averages: Tensors, values: Tensors, kept: float) -> None:
    torch._foreach_mul_(averages, kept)
    torch._foreach_addcmul_(averages, values, values, 1 - kept)


def _scale(values: Tensors, rates: list[float], squares: Tensors, delta: float) -> None:
    roots = torch._foreach_sqrt(squares)
    torch._foreach_add_(roots, delta)
    torch._foreach_div_(values, roots)
    torch._foreach_mul_(values, rates)


class Rule(NamedTuple):
    apply: Callable[..., None]
    histories: int


RULES: Mapping[str, Rule] = {
    "SGD": Rule(sgd, 1),
    "Nesterov": Rule(nesterov, 1),
    "AdaGrad": Rule(adagrad, 1),
    "RMSProp": Rule(rmsprop, 1),
    "AdaDelta": Rule(adadelta, 2),
    "Adam": Rule(adam, 2),
}
