"""pycaffe's global settings. They hold for all threads, and for the nets that are made afterwards."""

import os
import sys
import warnings
from dataclasses import dataclass
from functools import cache

import torch
from torch import distributed

from caffe import python_layer
from caffe_core import DeviceError, Registry

_ONE_PROCESS = "pycaffe's NCCL is not provided; train on several GPUs with `caffe train -gpu all`"


@dataclass
class _Mode:
    gpu: bool = False
    index: int = 0
    warned: bool = False


_mode = _Mode()


def set_mode_cpu() -> None:
    _mode.gpu = False


def set_mode_gpu() -> None:
    """Where there is no GPU, warns once and goes on with the CPU."""
    _mode.gpu = has_gpu()


def has_gpu() -> bool:
    """For a function that was asked for one. Its caller is warned, once, if there is none."""
    found = torch.cuda.is_available()
    if not found and not _mode.warned:
        _mode.warned = True
        warnings.warn("a GPU was asked for, but torch finds none; running on the CPU", stacklevel=3)
    return found


def set_device(index: int) -> None:
    _mode.index = int(index)


def device() -> str:
    return f"cuda:{_mode.index}" if _mode.gpu else "cpu"


def set_random_seed(seed: int) -> None:
    torch.manual_seed(seed)


@cache
def registry() -> Registry:
    """Everything installed, and Python layers. A net that is given it imports the modules that its prototxt names."""
    found = Registry()
    found.add(python_layer)
    return found


def layer_type_list() -> list[str]:
    return registry().layer_types()


def init_log(level: int | None = None, stderr: bool = True) -> None:
    """A level above 0 silences the solvers' log."""
    if level is not None:
        os.environ["GLOG_minloglevel"] = str(level)  # noqa: SIM112


def log(message: str) -> None:
    if os.environ.get("GLOG_minloglevel", "0") in ("", "0"):  # noqa: SIM112
        print(message, file=sys.stderr)


def has_nccl() -> bool:
    return False


class NCCL:
    def __init__(self, *_: object) -> None:
        raise DeviceError(_ONE_PROCESS)

    @staticmethod
    def new_uid() -> bytes:
        raise DeviceError(_ONE_PROCESS)


def solver_count() -> int:
    """With `solver_rank`, how a Python layer finds its share of the data when several processes train."""
    return distributed.get_world_size() if _is_one_of_several() else 1


def solver_rank() -> int:
    return distributed.get_rank() if _is_one_of_several() else 0


def _is_one_of_several() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def set_solver_count(count: int) -> None:
    if count != solver_count():
        raise DeviceError(_ONE_PROCESS)


def set_solver_rank(rank: int) -> None:
    if rank != solver_rank():
        raise DeviceError(_ONE_PROCESS)


def set_multiprocess(several: bool) -> None:
    """With one solver there is nothing to set."""
