"""The fast kernels against the definition, which the recorded Caffe cases hold to account."""

from dataclasses import replace

import pytest
import torch

from caffe_recurrent import fused, kernels, loops, stepwise
from caffe_recurrent.onednn import linear, multiplier
from caffe_recurrent.scan import Scan
from tests.building import assert_near

STEPS, STREAMS = 9, 4
CONTS = {
    "no reset": lambda: torch.ones(STEPS, STREAMS),
    "all reset": lambda: torch.zeros(STEPS, STREAMS),
    "random resets": lambda: (torch.rand(STEPS, STREAMS) > 0.3).float(),
    "one stream resets, at its end": lambda: torch.ones(STEPS, STREAMS).put_(torch.tensor(-1), torch.tensor(0.0)),
    "a fraction at the start": lambda: torch.cat([torch.rand(1, STREAMS), torch.rand(STEPS - 1, STREAMS).round()]),
    "fractions throughout": lambda: 1.5 * torch.rand(STEPS, STREAMS),
}


def random_scan(kind, cont, device, static=False, hidden=6, spread=0.5):
    def leaf(*shape):
        return (spread * torch.randn(shape)).to(device).requires_grad_()

    (steps, streams), (gates, states) = cont.shape, {"lstm": (4, 2), "rnn": (1, 1)}[kind]
    rows, state = gates * hidden, tuple(leaf(streams, hidden) for _ in range(states))
    fixed, ws = (leaf(streams, 3), leaf(rows, 3)) if static else (None, None)
    x, wx = leaf(steps, streams, 5), leaf(rows, 5)
    return Scan(x, cont.to(device), fixed, state, wx, leaf(rows), ws, leaf(rows, hidden), None)


def true_fp32():
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def results_and_gradients(kernel, scan):
    leaves = [scan.x, scan.static, *scan.state, scan.wx, scan.bias, scan.ws, scan.wh]
    torch.manual_seed(1)
    with true_fp32():
        outputs, state = kernel(scan)
        loss = sum((each * torch.randn(each.shape).to(each)).sum() for each in (outputs, *state))
        for _ in range(2):  # going back must not spoil what was saved for it
            gradients = torch.autograd.grad(loss, [leaf for leaf in leaves if leaf is not None], retain_graph=True)
    return [each.detach() for each in (outputs, *state, *gradients)]


def assert_follows_the_definition(kernel, kind, scan):
    expected = results_and_gradients(getattr(stepwise, kind), scan)
    for ours, defined in zip(results_and_gradients(kernel, scan), expected, strict=True):
        assert_near(ours, defined)


@pytest.mark.parametrize("static", [False, True], ids=["", "static"])
@pytest.mark.parametrize("cont", CONTS)
@pytest.mark.parametrize("kind", ["lstm", "rnn"])
def test_the_chosen_kernel_follows_the_definition(kind, cont, static, device):
    assert_follows_the_definition(getattr(kernels, kind), kind, random_scan(kind, CONTS[cont](), device, static))


@pytest.mark.parametrize("kind", ["lstm", "rnn"])
def test_a_loop_wide_enough_for_packed_weights_follows_the_definition(kind, device):
    scan = random_scan(kind, torch.rand(5, 32).round(), device, hidden=256, spread=0.1)
    assert_follows_the_definition(getattr(loops, kind), kind, scan)


@pytest.mark.parametrize("kind", ["lstm", "rnn"])
def test_weights_packed_at_one_call_serve_the_next_whatever_its_cont(kind, device):
    scan = replace(random_scan(kind, torch.ones(STEPS, STREAMS), device, static=True), packed={})
    with torch.no_grad(), true_fp32():
        for cont in CONTS.values():
            later = replace(scan, cont=cont().to(device))
            assert_near(getattr(kernels, kind)(later)[0], getattr(stepwise, kind)(later)[0])


def test_steps_to_spare_change_nothing(device):
    scan = random_scan("lstm", CONTS["random resets"](), device)
    assert_follows_the_definition(lambda scan: fused.lstm(scan, STEPS + 3), "lstm", scan)


def test_a_reset_leaves_no_trace_however_large_the_weights(device):
    cont = torch.ones(STEPS, STREAMS).index_fill(0, torch.tensor(5), 0)
    scan = random_scan("lstm", cont, device, spread=1000)
    other_past = replace(scan, x=torch.cat([-scan.x[:5], scan.x[5:]]))
    assert torch.equal(kernels.lstm(scan)[0][5:], kernels.lstm(other_past)[0][5:])


@pytest.mark.parametrize(
    ("cont", "most"),
    [([[0, 0.5], [1, 1]], 0), ([[0, 0], [0, 1], [0, 0], [1, 1]], 2), ([[1], [0.5]], None), ([[1], [torch.nan]], None)],
)
def test_resets_are_counted_after_the_first_step(cont, most, device):
    assert fused.most_resets(torch.tensor(cont, device=device)) == most


def test_large_products_and_their_gradients_are_torchs():
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in [(3, 40, 150), (130, 150), (130,)])
    ours, theirs = linear(x, weight, bias), torch.nn.functional.linear(x, weight, bias)
    diff = torch.randn_like(ours)

    assert_near(ours.detach(), theirs.detach())
    assert_near(multiplier(weight.detach(), 120)(x.detach().flatten(0, 1)), (theirs - bias).detach().flatten(0, 1))
    for pair in zip(*(torch.autograd.grad(top, [x, weight, bias], diff) for top in (ours, theirs)), strict=True):
        assert_near(*pair)
