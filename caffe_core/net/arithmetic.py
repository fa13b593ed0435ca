"""Devices and precisions, and shielding a pass from torch's global modes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch

from caffe_core.errors import DeviceError, quote
from caffe_core.net.plan import Target

A = ParamSpec("A")
R = TypeVar("R")

PRECISIONS = {"cpu": ("fp32", "bf16", "int8"), "cuda": ("fp32", "tf32", "fp16", "bf16")}


def find_target(device: str | torch.device, precision: str) -> Target:
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise DeviceError(f'device must be "cpu", "cuda" or "cuda:N", not {quote(str(device))}') from error
    if found.type == "cuda":
        if not torch.cuda.is_available():
            why = "torch finds no GPU" if torch.version.cuda else f"torch {torch.__version__} is built without CUDA"
            raise DeviceError(f'device {quote(str(device))} is not available: {why}; use "cpu"')
        # Fixed now, since the current device is a setting of each thread.
        found = torch.device("cuda", torch.cuda.current_device() if found.index is None else found.index)
        if found.index >= torch.cuda.device_count():
            raise DeviceError(f"there is no {found}: torch finds {torch.cuda.device_count()} GPU(s), numbered from 0")
    offered = PRECISIONS.get(found.type, ("fp32",))
    if precision not in offered:
        raise DeviceError(f"precision on {found.type} must be one of {', '.join(offered)}, not {quote(precision)}")
    return Target(found, precision)


def outside_inference_mode(function: Callable[A, R]) -> Callable[A, R]:
    """A net keeps tensors from call to call, and those made in inference mode could not be edited or replayed."""

    @wraps(function)
    def guarded(*args: A.args, **kwargs: A.kwargs) -> R:
        if not torch.is_inference_mode_enabled():
            return function(*args, **kwargs)
        with torch.inference_mode(False):
            return function(*args, **kwargs)

    return guarded


class _Fp32Switch:
    """torch's global switches for what fp32 means. The first pass in sets them and the last out restores them."""

    def __init__(self, *backends: Any) -> None:
        self._backends = backends
        self._turn = threading.Condition()
        self._threads: list[int] = []
        self._mode = ""
        self._saved: list[tuple[Any, str]] = []

    @contextmanager
    def set_to(self, mode: str) -> Iterator[None]:
        thread = threading.get_ident()
        with self._turn:
            while self._threads and self._mode != mode and thread not in self._threads:
                self._turn.wait()
            if not self._threads:
                self._set(mode)
            self._threads.append(thread)
        try:
            yield
        finally:
            with self._turn:
                self._threads.remove(thread)
                if not self._threads:
                    for backend, saved in self._saved:
                        backend.fp32_precision = saved
                    self._turn.notify_all()

    def are_the_users_own_and_true(self) -> bool:
        """In this order, since a pass that made them true has saved the user's by then."""
        return not self._differing("ieee") and not self._saved

    def _set(self, mode: str) -> None:
        self._mode, self._saved = mode, self._differing(mode)
        for backend, _ in self._saved:
            backend.fp32_precision = mode

    def _differing(self, mode: str) -> list[tuple[Any, str]]:
        same = ("ieee", "none") if mode == "ieee" else (mode,)
        return [(backend, now) for backend in self._backends if (now := backend.fp32_precision) not in same]


_backends: Any = torch.backends
_CUDA = _Fp32Switch(_backends.cudnn.conv, _backends.cudnn.rnn, _backends.cuda.matmul)
_CPU = _Fp32Switch(_backends.mkldnn.conv, _backends.mkldnn.rnn, _backends.mkldnn.matmul)


def arithmetic(target: Target) -> AbstractContextManager[None]:
    """A block in which fp32 is true fp32, unless TF32 was asked for. cuDNN's own default is TF32."""
    if target.device.type == "cuda":
        return _CUDA.set_to("tf32" if target.precision == "tf32" else "ieee")
    return nullcontext() if _CPU.are_the_users_own_and_true() else _CPU.set_to("ieee")


def without_autocast(target: Target) -> AbstractContextManager[object]:
    """A plan has its own precision, and keeps what it works out in one call for the next."""
    kind = target.device.type
    return (
        torch.autocast(kind, enabled=False) if kind in PRECISIONS and torch.is_autocast_enabled(kind) else nullcontext()
    )
