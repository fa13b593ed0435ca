"""`check_layer` catches each way to break the contract."""

import pytest
import torch

from caffe_core import ChannelAffine, Elementwise, Pass, Registry, Stage, Weight, hookimpl
from caffe_core.testing import check_layer


def checked(plugin=None, *, gradients=True, **members):
    registry = Registry(types=[])
    for each in filter(None, (type("Tried", (Elementwise,), members), plugin)):
        registry.add(each)
    return check_layer('type: "Tried"', (2, 3, 4), registry=registry, gradients=gradients)


def counting(layer, x):
    layer.calls = getattr(layer, "calls", 0) + 1
    return x * layer.calls


def one_weight(layer, x):
    return [Weight(())]


FAULTS = {
    "not [(2, 3, 4)]": {"forward": lambda layer, x: x[:1]},
    "torch.int64": {"forward": lambda layer, x: x.long()},
    "Argument 0 of forward was changed": {"forward": lambda layer, x: x.relu_()},
    "Argument 1 of forward was changed": {"forward": lambda layer, x, w: x * w.mul_(2), "weights": one_weight},
    "drew from torch's generator": {"forward": lambda layer, x: x + torch.rand_like(x)},
    "second call differs": {"forward": counting},
    "memory layout": {"forward": lambda layer, x: x.view(-1).view(x.shape)},
    "in argument 0 of forward": {"forward": lambda layer, x: x * x.detach()},
    "in argument 1 of forward": {"forward": lambda layer, x, w: x * w.detach(), "weights": one_weight},
    "trait": {"forward": lambda layer, x: x * 2, "trait": lambda layer, rank: ChannelAffine(3.0)},
    "two slices": {"forward": lambda layer, x: x - x.mean(0), "itemwise": True},
    "bf16": {"forward": lambda layer, x: x + 1000 - 1000, "accepts_half": True},
    "reads no value": {"forward": lambda layer, x: x if x.sum() > 0 else -x},
    "names no device": {"forward": lambda layer, x: x + torch.arange(4)},
    "not finite": {"forward": lambda layer, x: x.log()},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(AssertionError, match=r"^Tried breaks a promise") as failure:
        checked(**FAULTS[message])
    assert message in str(failure.value)


def test_a_pass_that_changes_the_result_is_caught():
    def negate(plan):
        for step in plan:
            plan.fuse([step], torch.neg, step.inputs)

    class Plugin:
        @hookimpl
        def caffe_passes(self):
            return [Pass(negate, Stage.LOWER)]

    with pytest.raises(AssertionError, match="tuned plan"):
        checked(Plugin(), forward=lambda layer, x: 2 * x)


def test_what_is_declared_is_no_fault_and_the_caller_s_generator_does_not_move():
    before = torch.get_rng_state()
    checked(forward=counting, stateful=True)
    checked(forward=lambda layer, x: x + torch.rand_like(x), random=True)
    checked(forward=lambda layer, x: x * x.detach(), gradients=False)
    assert torch.get_rng_state().equal(before)
