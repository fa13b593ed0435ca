import numpy as np
import pytest
import torch

import caffe_core
from caffe_core import CaffeError, InputError, Net, ShapeError, WeightsError, WiringError
from tests.building import FASHION, definition, fashion, feed, layer, net_of

DOUBLE = layer("InnerProduct", "y", "x", settings="inner_product_param { num_output: 1 weight_filler { value: 2 } }")


def test_every_public_name_resolves():
    assert all(getattr(caffe_core, name) is not None for name in caffe_core.__all__)
    assert not hasattr(caffe_core, "Nett")


@pytest.mark.parametrize(
    "array",
    [
        [[1, 2]],
        np.array([[1, 2]], ">i2"),
        np.array([[1, 2]], np.float16),
        torch.tensor([[1.0, 2.0]], requires_grad=True).double(),
    ],
    ids=["list", "big_endian", "half", "with_a_gradient"],
)
def test_takes_any_real_numbers(array, device):
    assert net_of(feed("x", 1, 2), DOUBLE, device=device).forward(x=array)["y"].tolist() == [[6]]


@pytest.mark.parametrize("array", ["photo.jpg", None, [[1], [2, 3]], np.ones((1, 2), complex)])
def test_refuses_what_is_no_array_of_real_numbers(array):
    with pytest.raises(InputError, match='input "x"'):
        net_of(feed("x", 1, 2), DOUBLE).forward(x=array)


def test_an_input_may_be_named_self():
    assert net_of(feed("self", 1), layer("AbsVal", "y", "self")).forward(self=[-1])["y"].item() == 1


def test_runs_on_what_is_written_into_its_blobs(device):
    net = net_of("force_backward: true", feed("x", 1, 2), DOUBLE, device=device)
    x = net.blobs["x"].data
    for value in (1, 2, 3):
        x.fill_(value)
        assert net.forward()["y"].item() == 4 * value
        net.blobs["y"].diff = [[value]]
        net.backward()
        assert net.blobs["x"].diff.tolist() == [[2 * value] * 2]
    assert net.params["y"][0].diff.tolist() == [[14, 14]]
    net.clear_diffs()
    assert net.params["y"][0].diff.tolist() == [[0, 0]]


def test_a_blob_is_never_broadcast_into():
    with pytest.raises(ShapeError, match=r"shape \(1, 2\) cannot take shape \(1,\)"):
        net_of(feed("x", 1, 2), DOUBLE).params["y"][0].data = [1]


def test_the_loss_is_the_weighted_sum_of_the_tops():
    net = net_of(
        feed("x", 2), layer("AbsVal", "a", "x", settings="loss_weight: 3"), layer("EuclideanLoss", "b", "a x", "")
    )
    net.forward(x=[-1, 2])
    assert net.loss.item() == 3 * (1 + 2) + 2**2 / 4


def test_backward_says_when_it_can_only_give_zeros():
    net = net_of(feed("x", 1, 2), DOUBLE)
    net.forward(x=[[1, 2]])
    with pytest.warns(UserWarning, match="force_backward"):
        net.backward(y=[[1]])
    assert not net.params["y"][0].diff.any()


def test_backward_needs_a_pass_with_the_present_weights_and_diffs_that_fit():
    net = net_of("force_backward: true", feed("x", 1, 2), DOUBLE, phase="train")
    with pytest.raises(InputError, match="call forward first"):
        net.backward()
    net.forward(x=[[1, 2]])
    with pytest.raises(InputError, match=r"has shape \(1, 1\), but its diff has shape \(1,\)"):
        net.backward(y=[1])
    net.params["y"][0].data.zero_()
    with pytest.raises(InputError, match="call forward again"):
        net.backward(y=[[1]])


def test_a_misspelt_name_is_a_key_error_with_a_suggestion():
    net = fashion()
    with pytest.raises(KeyError, match='no blob named "featurs"; did you mean "features"'):
        net.blobs["featurs"]
    assert net.params.get("pool1") is None


def test_two_layers_with_weights_and_one_name_are_refused_with_both_lines():
    with pytest.raises(WiringError, match=r'net.prototxt:3: layer "y": the layer on line 2 has the same name'):
        net_of(feed("x", 1, 2), DOUBLE, DOUBLE.replace('top: "y"', 'top: "z"'))


def test_working_in_place_on_what_another_layer_has_read_is_refused():
    with pytest.raises(WiringError, match=r'layer "relu": works in place on "x", which layer "y" \(line 2\)'):
        net_of(feed("x", 1, 2), DOUBLE, layer("ReLU", "relu", "x", "x"))


def test_all_problems_are_found_at_once_and_none_twice():
    faulty = definition(
        feed("x", 1, 2),
        layer("InnerProduct", "a", "x", settings="inner_product_param { num_outptu: 3 bias_term: maybe }"),
        layer("ReLU", "after_a", "a"),
        layer("Nonesuch", "b", "x"),
        layer("Concat", "c", "x", settings="concat_param { axis: 2 }"),
        layer("ReLU", "d", "z"),
    )
    with pytest.raises(CaffeError, match=r"^5 problems") as refusal:
        Net(faulty)
    places = [(problem.place.line, problem.place.layer) for problem in refusal.value.problems]
    assert places == [(2, "a"), (2, "a"), (4, "b"), (5, "c"), (6, "d")]
    assert list(map(str, caffe_core.check(faulty).problems)) == list(map(str, refusal.value.problems))


def test_a_long_list_of_problems_is_cut_short_in_the_message_only():
    with pytest.raises(WiringError, match=r"and \d+ more$") as refusal:
        net_of(*(layer("ReLU", f"relu{number}", "nothing") for number in range(200)))
    assert len(refusal.value.problems) == 200
    assert len(str(refusal.value)) < 2000


def test_a_name_cannot_drive_the_terminal():
    with pytest.raises(CaffeError) as refusal:
        net_of(layer("ReLU", r"\033[2J", r"\302\233"))
    assert str(refusal.value).isprintable()
    assert r'layer "\x1b[2J": bottom "\x9b"' in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "fixed"),
    [
        ('convolution_param { num_output: 1 kernel_size: 2 weight_filler { type: "bilinear" } }', True),
        (
            "param { lr_mult: 0 } convolution_param { num_output: 1 kernel_size: 1 bias_term: 0 weight_filler { } }",
            True,
        ),
        ("param { lr_mult: 0 } convolution_param { num_output: 1 kernel_size: 1 bias_term: false }", False),
        ("param { lr_mult: 0 } convolution_param { num_output: 1 kernel_size: 1 weight_filler { value: 1 } }", False),
        ('convolution_param { num_output: 1 kernel_size: 1 weight_filler { type: "xavier" } }', False),
    ],
)
def test_the_test_phase_runs_on_fillers_only_where_the_prototxt_fixes_the_weights(settings, fixed, tmp_path):
    text = (FASHION / "deploy.prototxt").read_text() + layer("Deconvolution", "extra", "data", settings=settings)
    problems = caffe_core.check(definition(text), FASHION / "fashion.caffemodel").problems
    assert [(type(problem), problem.place.layer) for problem in problems] == (
        [] if fixed else [(WeightsError, "extra")]
    )


def test_a_grey_image_may_be_flipped_from_rgb_to_bgr():
    image = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
    net = net_of(feed("x", 1, 1, 2, 2), layer("ReLU", "y", "x"))
    assert net.forward(x=image[:, ::-1])["y"].tolist() == image.tolist()
