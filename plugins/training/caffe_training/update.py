"""From summed gradients to new weights: clip, average, decay, apply the rule, subtract."""

from collections import defaultdict

import torch
from torch import Tensor

from caffe_core import Net
from caffe_training.params import SolverParams
from caffe_training.rules import RULES


class Updater:
    """Holds a rule's history for one net. Nothing here waits for the device."""

    def __init__(self, net: Net, rule: str) -> None:
        specs, self._rule = net.graph.weights, RULES[rule]
        moving = [value for value, spec in specs.items() if spec.learned and (spec.lr_mult or net.graph.force_backward)]
        self.weights = [net.weights[value].data for value in moving]
        self.diffs = [net.weights[value].diff for value in moving]
        self._bits = [diff.view(torch.int32) for diff in self.diffs]
        self._lr_mults = [specs[value].lr_mult for value in moving]
        self._by_decay_mult: dict[float, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
        for value, weight, diff in zip(moving, self.weights, self.diffs, strict=True):
            weights, diffs = self._by_decay_mult[specs[value].decay_mult]
            weights.append(weight)
            diffs.append(diff)
        kinds = range(self._rule.histories)
        histories = [{value: torch.zeros_like(net.weights[value].data) for value in specs} for _ in kinds]
        self._histories = [[history[value] for value in moving] for history in histories]
        self.history = [tensor for history in histories for tensor in history.values()]
        """In the order of Caffe's snapshots: every h, frozen weights included, and then every v."""

    def apply(self, params: SolverParams, iteration: int, rate: float, allowed: Tensor) -> None:
        """Leaves the updates in the diffs. `allowed` is an int32 on the device: 1, or 0 to keep the weights."""
        if not self.weights:
            return
        if params.clip_gradients >= 0:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(self.diffs)))
            torch._foreach_mul_(self.diffs, torch.where(norm > params.clip_gradients, params.clip_gradients / norm, 1))
        if params.iter_size > 1:
            torch._foreach_div_(self.diffs, params.iter_size)
        for multiplier, (weights, diffs) in self._by_decay_mult.items():
            if decay := params.weight_decay * multiplier:
                pulls = weights if params.regularization_type == "L2" else torch._foreach_sign(weights)
                torch._foreach_add_(diffs, pulls, alpha=decay)
        self._rule.apply(params, iteration, [rate * each for each in self._lr_mults], self.diffs, *self._histories)
        torch._foreach_mul_(self._bits, allowed)  # as floats, 0 times NaN would stay NaN
        torch._foreach_sub_(self.weights, self.diffs)
