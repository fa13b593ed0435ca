"""Notices a loss that is not finite without waiting for the device, and finds the layer at fault."""

import math
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from caffe_core import CaffeError, Net, Place, Step, quote
from caffe_training.bookmark import Bookmark

_ADVICE = "lower base_lr, set clip_gradients, or check the data and its scale"


class DivergenceError(CaffeError):
    """Training has produced a NaN or an infinity."""


class LossWatch:
    """Leaves losses on the device until someone looks.

    After a bad loss `healthy` stays 0, and the solver's updates with it. So at the next look the weights are still
    those that gave it, and running the batches since the last look again brings the same fault up.
    """

    def __init__(self, net: Net, average_over: int) -> None:
        self._net = net
        self._unseen: list[Tensor] = []
        self._recent: deque[float] = deque(maxlen=average_over)
        self._start: tuple[int, Bookmark] | None = None
        self._error: DivergenceError | None = None
        self.healthy = torch.ones((), dtype=torch.int32, device=net.device)

    def before(self, iteration: int) -> None:
        if self._error:
            raise self._error
        if not self._unseen:
            self._start = iteration, Bookmark.of([self._net])

    def note(self, loss: Tensor) -> None:
        self._unseen.append(loss)
        self.healthy.mul_(loss.abs() < math.inf)

    def look(self, passes_per_iteration: int) -> float:
        """The average of the latest losses. Raises `DivergenceError` if one was not finite."""
        losses, self._unseen = torch.stack(self._unseen).tolist() if self._unseen else [], []
        for count, loss in enumerate(losses, 1):
            if self._start and not self._error and not math.isfinite(loss):
                first, bookmark = self._start
                bookmark.apply([self._net])
                cause, place = _first_fault(self._net, count * passes_per_iteration)
                fact = f"the loss is {loss} at iteration {first + count - 1}{cause}; {_ADVICE}"
                self._error = DivergenceError(fact, place)
        if self._error:
            raise self._error
        self._recent.extend(losses)
        return sum(self._recent) / len(self._recent) if self._recent else math.nan


def refuse_bad_weights(net: Net, iteration: int) -> None:
    for value, blob in net.weights.items():
        if not blob.data.isfinite().all():
            fact = f"its weights hold NaN or infinity at iteration {iteration}, so no snapshot was written; {_ADVICE}"
            raise DivergenceError(fact, net.graph.weights[value].place)


def _first_fault(net: Net, passes: int) -> tuple[str, Place]:
    faults: list[tuple[str, Place]] = []

    def inspect(step: Step, tops: Sequence[Tensor]) -> None:
        for value, top in zip(step.outputs, tops, strict=True):
            if not faults and not top.isfinite().all():
                faults.append((f", starting from this layer's top {quote(value.name)}", step.nodes[0].place))

    with net.watch(inspect):
        for _ in range(passes):
            net.forward()
            if faults and not net.loss.isfinite():
                return faults[0]
            faults.clear()
    return "", net.graph.place
