"""From summed gradients to new weights: clip, average, decay, apply the rule, subtract."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from caffe_core import Blob, Net, Value
from caffe_training.params import SolverParams
from caffe_training.rules import RULES


class Updater:
    """Holds a rule's history for one net. Nothing here waits for the device."""

    def __init__(self, net: Net, rule: str) -> None:
        specs, self._rule = net.graph.weights, RULES[rule]
        forced = net.graph.force_backward
        self._moving = {value: spec for value, spec in specs.items() if spec.learned and (spec.lr_mult or forced)}
        self._lr_mults = [spec.lr_mult for spec in self._moving.values()]
        kinds = range(self._rule.histories)
        histories = [{value: torch.zeros_like(net.weights[value].data) for value in specs} for _ in kinds]
        self._histories = [[history[value] for value in self._moving] for history in histories]
        self.history = [tensor for history in histories for tensor in history.values()]
        """In the order of Caffe's snapshots: every h, frozen weights included, and then every v."""
        self.attach(net.weights)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.attach(self.blobs)  # pickle has made copies of the views

    def attach(self, blobs: Mapping[Value, Blob]) -> None:
        """From now on it is these blobs that are updated."""
        self._weights = [blobs[value].data for value in self._moving]
        self.diffs = [blobs[value].diff for value in self._moving]
        self._bits = [diff.view(torch.int32) for diff in self.diffs]
        self._by_decay_mult: dict[float, tuple[list[Tensor], list[Tensor]]] = {}
        for value, spec in self._moving.items():
            weights, diffs = self._by_decay_mult.setdefault(spec.decay_mult, ([], []))
            weights.append(blobs[value].data)
            diffs.append(blobs[value].diff)
        self.blobs = blobs

    def apply(self, params: SolverParams, iteration: int, rate: float, allowed: Tensor) -> None:
        """Leaves the updates in the diffs. `allowed` is an int32 on the device: 1, or 0 to keep the weights."""
        if not self._weights:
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
        torch._foreach_sub_(self._weights, self.diffs)
