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
        x, state = spread * torch.randn(4, streams, 3), tuple(spread * torch.randn(2, streams, size))
        weights = (
            torch.randn(4 * size, 3),
            spread * torch.randn(4 * size),
            None,
            torch.randn(4 * size, size) / size**0.5,
        )
    scan = Scan(x, cont, None, state, *weights, None)
    expected, (_, expected_c) = stepwise.lstm(scan)
    outputs, c = gpu.steps(scan.wh, [scan.drive(), cont, *state])
    assert_near(outputs / spread, expected / spread, 1e-5)
    assert_near(c / spread, expected_c / spread, 1e-5)
