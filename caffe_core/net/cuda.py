"""Keeps a GPU busy: inputs are uploaded beside the running pass, and work is replayed as one CUDA graph."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Generic, TypeVar

import torch
from torch import Tensor

from caffe_core.indices import RangeCheck, checking_ranges_afterwards, deferring_range_checks, verify_or_defer

R = TypeVar("R")

REMEMBERED_SIZES = 8
"""Each graph holds the memory of a pass at its size."""


@cache
def triton_serves(device: torch.device) -> bool:
    """Whether Triton is installed and can run on the device. It needs a C compiler, and fails here without one."""
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        from triton.runtime import driver

        return bool(driver.active.get_current_target())
    except Exception:
        return False


@dataclass
class _Lanes:
    """A device's own streams. Its graphs share cuBLAS's workspace, so they are replayed one after another."""

    upload: torch.cuda.Stream
    capture: torch.cuda.Stream
    last_replay: torch.Stream | None = None
    lock: threading.RLock = field(default_factory=threading.RLock)


_LANES: dict[torch.device, _Lanes] = {}


def _lanes(device: torch.device) -> _Lanes:
    if device not in _LANES:
        # torch deals out streams from a pool for each priority, so these are none of a user's ordinary ones.
        _LANES.setdefault(device, _Lanes(*(torch.cuda.Stream(device, priority=-1) for _ in range(2))))  # type: ignore[arg-type]
    return _LANES[device]


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies through pinned memory on a stream of its own, so the copy overlaps with work that is queued."""
    pinned = torch.empty_like(tensor, dtype=torch.float32, pin_memory=True).copy_(tensor)
    computing, uploading = torch.cuda.current_stream(device), _lanes(device).upload
    with torch.cuda.stream(uploading):
        uploaded = pinned.to(device, non_blocking=True)
    computing.wait_stream(uploading)
    uploaded.record_stream(computing)
    return uploaded


@dataclass
class _Captured(Generic[R]):
    """A graph, with the tensors that it reads and writes at each replay."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: R
    checks: list[RangeCheck]


def _cloned(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.clone() for tensor in tensors]


class Graphed(Generic[R]):
    """A function of tensors on a GPU: called at a new size, and replayed as a graph once that size comes again.

    A replay runs none of the function's Python, and overwrites the result of the one before, so the caller gets
    `take(result)`: by default a copy of each tensor. A function that waits for the device is always simply called.
    """

    def __init__(
        self,
        function: Callable[[Sequence[Tensor]], R],
        device: torch.device,
        take: Callable[[R], R] = _cloned,  # type: ignore[assignment]
    ) -> None:
        self._function, self._device, self._take = function, device, take
        self._captures, self._lanes = True, _lanes(device)
        self._sizes: OrderedDict[Hashable, _Captured[R] | threading.Thread] = OrderedDict()

    def __call__(self, inputs: Sequence[Tensor], circumstances: Hashable = None) -> R:
        """A graph is replayed only under the `circumstances` of its capture."""
        with torch.cuda.device(self._device.index):
            if self._captures and not torch.cuda.is_current_stream_capturing():
                with self._lanes.lock:
                    if captured := self._graph_for(inputs, (circumstances, *[tensor.shape for tensor in inputs])):
                        return self._replay(captured, inputs)
            with checking_ranges_afterwards():
                return self._function(inputs)

    def _graph_for(self, inputs: Sequence[Tensor], size: Hashable) -> _Captured[R] | None:
        known, thread = self._sizes.pop(size, None), threading.current_thread()
        # Libraries set themselves up at a thread's first call, which cannot be part of a capture.
        captured = known if isinstance(known, _Captured) else self._capture(inputs) if known is thread else None
        self._sizes[size] = captured or thread
        if len(self._sizes) > REMEMBERED_SIZES:
            self._sizes.popitem(last=False)
        return captured

    def _capture(self, inputs: Sequence[Tensor]) -> _Captured[R] | None:
        graph, static, main = torch.cuda.CUDAGraph(), _cloned(inputs), torch.cuda.current_stream()
        self._lanes.capture.wait_stream(main)
        try:
            with torch.cuda.stream(self._lanes.capture), deferring_range_checks() as checks:
                return _Captured(graph, static, _record(graph, lambda: self._function(static)), checks)
        except RuntimeError:
            self._captures = False
            # After a failed capture torch's generator refuses to draw numbers, until another has ended well.
            with torch.cuda.stream(self._lanes.capture):
                _record(torch.cuda.CUDAGraph(), lambda: None)
            return None
        finally:
            main.wait_stream(self._lanes.capture)

    def _replay(self, captured: _Captured[R], inputs: Sequence[Tensor]) -> R:
        stream, lanes = torch.accelerator.current_stream(), self._lanes
        if lanes.last_replay is not None and stream != lanes.last_replay:
            stream.wait_stream(lanes.last_replay)
        lanes.last_replay = stream
        for static, tensor in zip(captured.inputs, inputs, strict=True):
            static.copy_(tensor)
        captured.graph.replay()
        result = self._take(captured.result)
        for check in captured.checks:
            verify_or_defer(check)
        return result


def _record(graph: torch.cuda.CUDAGraph, work: Callable[[], R]) -> R:
    # torch.cuda.graph would wait for the device and empty its cache first.
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        torch.zeros(1, device="cuda")  # torch warns of a graph with no kernel, as that of a net of views would be
        return work()
    finally:
        graph.capture_end()
