"""Measures a net's passes and steps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter

import torch
from torch import Tensor

from caffe_core import Net, Shape, Step, shapes_for

_WARM_UP = 3


@dataclass(frozen=True)
class Timing:
    """Mean milliseconds."""

    steps: Mapping[Step, float]
    forward: float
    backward: float | None


def give_typical_weights(net: Net) -> None:
    """Replaces weights that are all zero, on which some kernels are faster than on real ones."""
    for value, blob in net.weights.items():
        if blob.data.any():
            continue
        if not net.graph.weights[value].learned:
            blob.data.fill_(1)
        elif blob.data.ndim > 1:
            torch.nn.init.kaiming_uniform_(blob.data)


def time_net(net: Net, input_shapes: Mapping[str, Shape], iterations: int) -> Timing:
    last = 0.0

    def lap() -> float:
        """This lap's share of a mean."""
        nonlocal last
        if net.device.type == "cuda":
            torch.cuda.synchronize(net.device)
        started, last = last, perf_counter()
        return 1000 * (last - started) / iterations

    def watcher(step: Step, outputs: Sequence[Tensor]) -> None:
        steps[step] += lap()

    shapes = shapes_for(net.graph, input_shapes)
    inputs = {name: torch.rand(shapes[value], device=net.device) for name, value in net.graph.inputs.items()}
    if net.precision == "int8":
        net.calibrate(inputs)
    trains = net.graph.phase == "train" and bool(net.graph.losses or net.graph.force_backward)
    steps: dict[Step, float] = defaultdict(float)
    forward = backward = 0.0
    for iteration in range(-_WARM_UP, iterations):
        lap()
        net.forward(**inputs)
        forward += lap() * (iteration >= 0)
        if trains:
            net.backward()
            backward += lap() * (iteration >= 0)
    with net.watch(watcher):
        for _ in range(iterations):
            lap()
            net.forward(**inputs)
    return Timing(steps, forward, backward if trains else None)
