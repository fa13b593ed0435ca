"""Running some of a net's layers, on blobs that the user has edited."""

import pytest
import torch
from hypothesis import given, settings, strategies as st

from caffe_core import InputError, ParameterError
from tests.building import assert_near, feed, layer, net_of, randomised
from tests.test_random_nets import prototxts


def times(name, bottom, factor, top=None):
    return layer("Scale", name, bottom, top, f"scale_param {{ num_axes: 0 filler {{ value: {factor} }} }}")


# y = 5 (3 a + a), where a = 2 x.
RESIDUAL = (
    "force_backward: true",
    feed("x", 1),
    times("a", "x", 2),
    times("b", "a", 3),
    layer("Eltwise", "sum", "b a"),
    times("y", "sum", 5),
)


@pytest.fixture(params=["test", "train"])
def net(request, device):
    return net_of(*RESIDUAL, phase=request.param, device=device)


def values(blobs):
    return {name: blob.item() for name, blob in blobs.items()}


def test_forward_stops_at_a_layer_and_goes_on_from_edited_data(net):
    assert values(net.between(last="b").forward(x=[1])) == {"a": 2, "b": 6}
    assert net.blobs["y"].data.item() == 0
    net.blobs["b"].data.fill_(10)
    assert values(net.between("sum").forward()) == {"y": 60}
    assert [blob.data.item() for blob in net.blobs.values()] == [1, 2, 10, 12, 60]


def test_a_span_takes_arrays_for_what_comes_from_earlier_layers(net):
    assert net.between("b", "sum").forward(a=[1, 2])["sum"].tolist() == [4, 8]


def test_backward_starts_from_an_edited_diff_as_in_deep_dream(net):
    for x in (1, 2):
        net.blobs["x"].data.fill_(x)
        net.between(last="a").forward()
        net.blobs["a"].diff = net.blobs["a"].data
        net.between(last="a").backward()
        assert net.blobs["x"].diff.item() == 4 * x


def test_backward_in_pieces_carries_the_gradient_of_a_skip_connection(net):
    net.forward(x=[1])
    net.between("sum").backward(y=[1])
    assert [blob.diff.item() for blob in net.blobs.values()] == [0, 5, 5, 5, 1]
    assert net.params["a"][0].diff.item() == 0
    net.between("b", "b").backward()
    net.between(last="a").backward()
    assert [blob.diff.item() for blob in net.blobs.values()] == [40, 20, 5, 5, 1]
    assert [blobs[0].diff.item() for blobs in net.params.values()] == [20, 10, 8]


def test_backward_goes_through_each_layer_as_it_last_ran(net):
    net.forward(x=[1])
    net.blobs["sum"].data.fill_(100)
    net.between("y").forward()
    net.backward(y=[1])
    assert [blobs[0].diff.item() for blobs in net.params.values()] == [20, 10, 100]


def test_a_range_that_makes_no_sense_is_refused(net):
    with pytest.raises(ParameterError, match='layer "a" comes before "b"'):
        net.between("b", "a")
    net.between(last="a").forward()
    with pytest.raises(InputError, match='layer "y" has not run yet'):
        net.backward()


def test_reshape_gives_every_blob_its_new_shape(net):
    net.reshape(x=(3,))
    assert net.blobs["y"].shape == (3,)
    net.blobs["x"].data = [1, 2, 3]
    assert net.forward()["y"].tolist() == [40, 80, 120]


@settings(max_examples=40)
@given(prototxts(), st.data())
def test_any_net_gives_the_same_in_two_pieces_as_whole(lines, data):
    whole, cut = (randomised(net_of(*lines, tuned=False)) for _ in range(2))
    x, cuts = torch.randn(2, 4, 5, 5), st.integers(1, len(whole.layers) - 1)
    diffs = {name: torch.randn_like(top) for name, top in whole.forward(x=x).items()}
    whole.backward(**diffs)
    forward, backward = data.draw(cuts), data.draw(cuts)
    cut.between(last=forward - 1).forward(x=x)
    cut.between(forward).forward()
    for name, diff in diffs.items():
        cut.blobs[name].diff = diff
    cut.between(backward).backward()
    cut.between(last=backward - 1).backward()
    for name, blob in whole.blobs.items():
        assert_near(cut.blobs[name].data, blob.data)
        assert_near(cut.blobs[name].diff, blob.diff)
    for ours, theirs in zip(cut.weights.values(), whole.weights.values(), strict=True):
        assert_near(ours.diff, theirs.diff)
