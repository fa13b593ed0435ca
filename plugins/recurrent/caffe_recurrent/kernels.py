"""Chooses the kernel for a scan."""

import torch
from torch import Tensor

from caffe_recurrent import fused, stepwise, tanh_loop
from caffe_recurrent.scan import Scan, State

# The faster kernels first pack the weights, which takes as long as a few steps.
_FEWEST_STEPS = 4


def lstm(scan: Scan) -> tuple[Tensor, State]:
    resets = fused.most_resets(scan.cont) if _is_worth_packing(scan) else None
    return stepwise.lstm(scan) if resets is None else fused.lstm(scan, resets)


def rnn(scan: Scan) -> tuple[Tensor, State]:
    return tanh_loop.rnn(scan) if _is_worth_packing(scan) else stepwise.rnn(scan)


def _is_worth_packing(scan: Scan) -> bool:
    """Never without data, where only the definition can be followed."""
    has_data = scan.x.numel() > 0 and not scan.x.is_meta and not torch.compiler.is_exporting()
    return has_data and len(scan.x) >= _FEWEST_STEPS
