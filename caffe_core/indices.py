"""Labels and indices arrive as floats, and one that is out of range must be refused by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor

from caffe_core.errors import InputError, Place


@dataclass(frozen=True)
class RangeCheck:
    """The ends of what a layer was given as indices, still on their device."""

    ends: Tensor
    count: int
    what: str
    place: Place

    def verify(self) -> None:
        for end in self.ends.tolist():
            if not -1 < end < self.count:
                raise InputError(
                    f"{self.what} {end:g} is out of range: there are {self.count}, numbered from 0 to {self.count - 1}",
                    self.place,
                )


_deferred: ContextVar[list[RangeCheck] | None] = ContextVar("deferred_range_checks", default=None)


def as_indices(values: Tensor, count: int, what: str, place: Place | None = None) -> Tensor:
    """Truncates floats to integers, and refuses any outside `range(count)` with an `InputError`.

    Within a pass on a GPU the refusal comes when the pass ends, so that no layer waits for the device.
    """
    values = values.detach()
    if values.numel() and not values.is_meta and not torch.compiler.is_exporting():
        verify_or_defer(RangeCheck(torch.stack(values.aminmax()), count, what, place or Place()))
        if not values.is_cpu:
            # A bad index must not reach a kernel, whose assertion would end the CUDA context.
            return values.long().clamp(0, count - 1)
    return values.long()


def verify_or_defer(check: RangeCheck) -> None:
    if (deferred := _deferred.get()) is None or check.ends.is_cpu:
        check.verify()
    else:
        deferred.append(check)


@contextmanager
def checking_ranges_afterwards() -> Iterator[None]:
    with deferring_range_checks() as checks:
        yield
    for check in checks:
        verify_or_defer(check)


@contextmanager
def deferring_range_checks() -> Iterator[list[RangeCheck]]:
    """Gathers the checks that the block's layers ask for, for the caller to verify."""
    checks: list[RangeCheck] = []
    token = _deferred.set(checks)
    try:
        yield checks
    finally:
        _deferred.reset(token)
