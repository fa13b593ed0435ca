"""Where `caffe train` runs: its devices, and torchrun's workers."""

import os
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import typer
from torch import distributed

from caffe_cli import terminal
from caffe_core import ParameterError, find_target, quote, read_prototxt
from caffe_training.params import read_params

_LONGEST_TEST = timedelta(hours=2)  # the other ranks wait for as long as the first one tests


def is_worker() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def choose_devices(solver: Path, gpu: str, device: str, processes: int) -> list[str]:
    """One for each process on this machine. A bare "cuda" stands for the GPU of a worker's local rank."""
    if gpu and (device or processes > 1):
        raise ParameterError("-gpu names both the devices and the number of processes; give it alone")
    if gpu:
        numbers = list(map(str, range(torch.cuda.device_count() or 1))) if gpu == "all" else gpu.split(",")
        if not all(number.strip().isdecimal() for number in numbers) or len(set(numbers)) < len(numbers):
            raise ParameterError(f"-gpu takes different numbers with commas between, or all, not {quote(gpu)}")
        return [str(find_target(f"cuda:{int(number)}", "fp32").device) for number in numbers]
    if not device:
        params, device = read_params(read_prototxt(solver)), "cpu"
        if params.solver_mode == "GPU" and torch.cuda.is_available():
            device = "cuda" if processes > 1 or is_worker() else f"cuda:{params.device_id}"
        elif params.solver_mode == "GPU" and not is_worker():
            terminal.warn("the solver says solver_mode: GPU, but torch finds none; training on the CPU")
    return [device] * processes


@contextmanager
def joined(devices: Sequence[str]) -> Iterator[torch.device]:
    """Gives this process its device. A worker is in the process group meanwhile."""
    if not is_worker():
        yield find_target(devices[0], "fp32").device
        return
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    name = devices[local_rank % len(devices)]
    device = find_target(f"cuda:{local_rank}" if name == "cuda" else name, "fp32").device
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_TEST)
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def run_workers(count: int) -> None:
    """Runs this very command line in several processes, as torchrun would."""
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // count)))
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=count,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint="127.0.0.1:0",
        local_addr="127.0.0.1",
        max_restarts=0,
    )
    try:
        elastic_launch(config, sys.executable)("-m", "caffe_cli", *sys.argv[1:])
    except SignalException:
        pass  # the workers were given the signal, and have ended
    except ChildFailedError as error:
        raise typer.Exit(1) from error  # the worker has said why
