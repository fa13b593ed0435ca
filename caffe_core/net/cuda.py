"""Keeps a GPU busy: inputs are uploaded beside the running pass, and a plan is replayed as one CUDA graph."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from caffe_core.indices import RangeCheck, deferring_range_checks
from caffe_core.net.program import Program, Watcher

REMEMBERED_SIZES = 8
"""Each graph holds the memory of a pass at its size."""

_ONE_CAPTURE_AT_A_TIME = threading.Lock()


@cache
def _stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies through pinned memory on a stream of its own, so the copy overlaps with work that is queued."""
    pinned = torch.empty_like(tensor, dtype=torch.float32, pin_memory=True).copy_(tensor)
    computing, uploading = torch.cuda.current_stream(device), _stream(device, "upload")
    with torch.cuda.stream(uploading):
        uploaded = pinned.to(device, non_blocking=True)
    computing.wait_stream(uploading)
    uploaded.record_stream(computing)
    return uploaded


@dataclass
class _Captured:
    """A graph, with the tensors that it reads and writes at each replay."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    results: list[Tensor]
    checks: list[RangeCheck]
    stream: torch.cuda.Stream


class Launcher:
    """Runs a program step by step at a new input size, and as a graph once that size comes again."""

    def __init__(self, program: Program, device: torch.device, capture: bool) -> None:
        nodes = [node for step in program.steps for node in step.nodes]
        self._program, self._device = program, device
        self._captures = capture and bool(nodes) and all(n.repeatable and not n.layer.data_dependent for n in nodes)
        self._sizes: OrderedDict[tuple[Any, ...], _Captured | None] = OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, inputs: Sequence[Any], watcher: Watcher | None = None) -> list[Any]:
        with torch.cuda.device(self._device):
            if self._captures and watcher is None and not torch.cuda.is_current_stream_capturing():
                with self._lock:
                    if captured := self._graph_for(inputs):
                        return self._replay(captured, inputs)
            with deferring_range_checks() as checks:
                results = self._program(inputs, watcher)
        for check in checks:
            check.verify()
        return results

    def _graph_for(self, inputs: Sequence[Tensor]) -> _Captured | None:
        size = tuple(tensor.shape for tensor in inputs)
        if size not in self._sizes:
            self._sizes[size] = None
            if len(self._sizes) > REMEMBERED_SIZES:
                self._sizes.popitem(last=False)
            return None
        self._sizes.move_to_end(size)
        self._sizes[size] = self._sizes[size] or self._capture(inputs)
        return self._sizes[size]

    def _capture(self, inputs: Sequence[Tensor]) -> _Captured | None:
        graph, side, main = torch.cuda.CUDAGraph(), _stream(self._device, "capture"), torch.cuda.current_stream()
        with _ONE_CAPTURE_AT_A_TIME:
            static = [tensor.clone() for tensor in inputs]
            side.wait_stream(main)
            with torch.cuda.stream(side), deferring_range_checks() as checks:
                self._program(static)  # libraries set up for each thread and stream at first use
                checks.clear()
                try:
                    graph.capture_begin(capture_error_mode="thread_local")
                    try:
                        results = self._program(static)
                    finally:
                        graph.capture_end()
                except RuntimeError:  # a layer waits for the device, which a graph cannot do
                    self._captures = False
            main.wait_stream(side)
        return _Captured(graph, static, results, checks, main) if self._captures else None

    def _replay(self, captured: _Captured, inputs: Sequence[Tensor]) -> list[Any]:
        stream = torch.cuda.current_stream()
        if stream != captured.stream:
            stream.wait_stream(captured.stream)
            captured.stream = stream
        for static, tensor in zip(captured.inputs, inputs, strict=True):
            static.copy_(tensor)
        captured.graph.replay()
        results = [tensor.clone() for tensor in captured.results]
        for check in captured.checks:
            check.verify()
        return results
