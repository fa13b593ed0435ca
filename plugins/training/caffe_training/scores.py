"""A net's outputs as plain numbers, for reports."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from caffe_core import Net, ShapeError, quote


class Score(NamedTuple):
    """One element of an output."""

    name: str
    value: float
    loss_weight: float


def scores_of(net: Net, outputs: Mapping[str, Tensor]) -> list[Score]:
    return [
        Score(name, value, net.graph.losses.get(net.graph.outputs[name], 0))
        for name, output in outputs.items()
        for value in output.flatten().tolist()
    ]


def evaluate(
    net: Net, batches: int, after_each: Callable[[int, Mapping[str, Tensor]], object] = lambda batch, outputs: None
) -> tuple[float, list[Score]]:
    """The mean loss and the mean of each output."""
    loss = torch.zeros((), dtype=torch.float64, device=net.device)
    sums: dict[str, Tensor] = {}
    for batch in range(batches):
        outputs = net.forward()
        loss += net.loss
        for name, output in outputs.items():
            if name not in sums:
                sums[name] = output.double()
            elif sums[name].shape == output.shape:
                sums[name] += output
            else:
                fact = f"output {quote(name)} changes its shape between batches, so it has no mean"
                raise ShapeError(f"{fact}; end it in a Silence layer", net.graph.place)
        after_each(batch, outputs)
    return float(loss) / batches, scores_of(net, {name: total / batches for name, total in sums.items()})
