"""The cheap steps after a costly one, which its kernel can do on the way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core import Activation, ChannelAffine, Plan, Step, Sum, Value

_IN_PLACE: Mapping[str, Callable[..., Tensor]] = {
    "relu": torch.relu_,
    "leaky_relu": functional.leaky_relu_,
    "hardtanh": functional.hardtanh_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "silu": lambda top: functional.silu(top, inplace=True),
}


@dataclass(frozen=True)
class Epilogue:
    """`activation(affine(x) + residual)`, where any part may be absent."""

    steps: tuple[Step, ...]
    """The costly step, and those that follow it."""
    affine: ChannelAffine | None
    residual: Value | None
    activation: Activation | None

    @property
    def inputs(self) -> list[Value]:
        """What the fused step reads: the first step's bottom, and the residual."""
        return [self.steps[0].inputs[0], *filter(None, [self.residual])]


def find_epilogue(plan: Plan, step: Step, *, affines: bool = True, sums: bool = True) -> Epilogue:
    steps, affine, residual, activation = [step], None, None, None
    while activation is None and (later := plan.next_step(steps[-1])):
        match plan.trait(later):
            case ChannelAffine() as trait if affines and residual is None:
                affine = affine.then(trait) if affine else trait
            case Sum() if sums and residual is None:
                (residual,) = set(later.inputs) - set(steps[-1].outputs)
            case Activation() as trait:
                activation = trait
            case _:
                break
        steps.append(later)
    return Epilogue(tuple(steps), affine, residual, activation)


def fold(weight: Tensor, bias: Tensor | None, affine: ChannelAffine | None) -> tuple[Tensor, Tensor | None]:
    """Weights, with outputs on their first axis, and a bias that have the affine map built in."""
    if affine is None:
        return weight, bias
    scale = weight.new_ones(len(weight)) * affine.scale
    return weight * scale.view(-1, *(1,) * (weight.ndim - 1)), scale * (0 if bias is None else bias) + affine.shift


def finish(top: Tensor, residual: Tensor | None, activation: Activation | None) -> Tensor:
    """Does in place, on a tensor that nothing else holds, what a kernel could not do itself."""
    if residual is not None:
        top.add_(residual)
    return _IN_PLACE[activation.name](top, *activation.arguments) if activation else top
