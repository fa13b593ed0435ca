"""Chooses the kernel for a scan."""

import torch
from torch import Tensor

from caffe_recurrent import fused, stepwise, tanh_loop
from caffe_recurrent.scan import Scan, State

# The faster kernels first pack the weights, which takes as long as a few steps.
_FEWEST_STEPS = 4


def lstm(scan: Scan) -> tuple[Tensor, State]:
    if _has_data(scan) and (len(scan.x) >= _FEWEST_STEPS or fused.stays_packed(scan)):
        resets = fused.most_resets(scan.cont)
        if resets is not None:
            return fused.lstm(scan, resets)
    return stepwise.lstm(scan)


def rnn(scan: Scan) -> tuple[Tensor, State]:
    return tanh_loop.rnn(scan) if _has_data(scan) and len(scan.x) >= _FEWEST_STEPS else stepwise.rnn(scan)


def _has_data(scan: Scan) -> bool:
    return scan.x.numel() > 0 and not scan.x.is_meta and not torch.compiler.is_exporting()
