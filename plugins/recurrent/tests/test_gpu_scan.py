"""The Triton scan against the definition: on a GPU if there is one, and otherwise in Triton's interpreter."""

import pytest
import torch

from caffe_recurrent import stepwise
from caffe_recurrent.scan import Scan
from tests.building import assert_near

pytest.importorskip("triton")
from caffe_recurrent import gpu


@pytest.mark.parametrize(("streams", "size", "spread"), [(1, 1, 1), (3, 70, 1), (40, 16, 1), (2, 8, 1e-3)])
def test_the_kernel_follows_the_definition_for_any_cont(streams, size, spread):
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        cont = torch.tensor([1, 1, 0, 0.5, 2])[torch.randint(5, (4, streams))]
        x, state = spread * torch.randn(4, streams, 3), tuple(spread * torch.randn(streams, size) for _ in "hc")
        weights = (
            torch.randn(4 * size, 3),
            spread * torch.randn(4 * size),
            None,
            torch.randn(4 * size, size) / size**0.5,
        )
        seeds = torch.randn(4, streams, size), torch.randn(streams, size)
    leaves = [each.requires_grad_() for each in (x, *state, weights[0], weights[1], weights[3])]
    scan = Scan(x, cont, None, state, *weights, None)

    def results(kernel):
        outputs, (_, c) = kernel(scan)
        with torch.no_grad():
            inferred = kernel(scan)[0]
        gradients = torch.autograd.grad([outputs, c], leaves, seeds)
        return [*(each.detach() / spread for each in (outputs, c, inferred)), *gradients]

    expected = results(stepwise.lstm)
    for _ in range(3 if x.is_cuda else 1):  # called, captured and replayed
        for ours, theirs in zip(results(gpu.lstm), expected, strict=True):
            assert_near(ours, theirs, 1e-5)
