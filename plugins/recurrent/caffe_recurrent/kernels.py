"""Chooses the kernel for a scan."""

import torch
from torch import Tensor

from caffe_core import triton_serves
from caffe_recurrent import fused, loops, stepwise
from caffe_recurrent.scan import Scan, State

# The faster kernels first pack the weights, which takes as long as a few steps.
_FEWEST_STEPS = 4
# On a CPU, the Python in a loop's step takes about as long as so many multiply-adds in Wh's product.
_STEP_OVERHEAD = 1_500_000


def lstm(scan: Scan) -> tuple[Tensor, State]:
    if _has_data(scan) and _suits_triton(scan):
        from caffe_recurrent import gpu

        return gpu.lstm(scan)
    is_long = len(scan.x) >= _FEWEST_STEPS
    if not _has_data(scan) or not (is_long or fused.stays_packed(scan)):
        return stepwise.lstm(scan)
    resets = fused.most_resets(scan.cont)
    if resets is not None and not (is_long and _loop_is_cheaper(scan, resets)):
        return fused.lstm(scan, resets)
    return loops.lstm(scan) if is_long else stepwise.lstm(scan)


def rnn(scan: Scan) -> tuple[Tensor, State]:
    return loops.rnn(scan) if _has_data(scan) and len(scan.x) >= _FEWEST_STEPS else stepwise.rnn(scan)


def _loop_is_cheaper(scan: Scan, resets: int) -> bool:
    """The fused kernel pays a step for each reset. A loop pays a tenth more for each step, and its overhead."""
    steps, streams = scan.cont.shape
    return scan.x.is_cpu and resets / steps > 0.1 + _STEP_OVERHEAD / (streams * scan.wh.numel())


def _suits_triton(scan: Scan) -> bool:
    offsets_fit = scan.cont.numel() * len(scan.wh) < 2**30 and scan.wh.numel() < 2**31
    return triton_serves(scan.x.device) and scan.x.dtype is torch.float32 and offsets_fit


def _has_data(scan: Scan) -> bool:
    return scan.x.numel() > 0 and not scan.x.is_meta and not torch.compiler.is_exporting()
