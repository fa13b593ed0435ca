import pickle

import pytest
import torch

from caffe_core import CaffeError, Context, InputError, Net, Registry, ShapeError, WiringError
from caffe_core.testing import check_layer
from caffe_recurrent.lstm import LSTM
from caffe_recurrent.recurrent import RecurrentParams
from caffe_recurrent.rnn import RNN
from tests.building import assert_near, feed, layer, net_of, randomised
from tests.corpus import SHARED

both_kinds = pytest.mark.parametrize("kind", ["LSTM", "RNN"])


def recurrent_net(kind="LSTM", settings="", **options):
    block = f"recurrent_param {{ num_output: 5 {settings} }}"
    lines = feed("x", 6, 2, 3), feed("cont", 6, 2), layer(kind, "y", "x cont", settings=block)
    return randomised(net_of("force_backward: true", *lines, **options))


def run(net, x, cont=None):
    return net.forward(x=x, cont=torch.ones(x.shape[:2]) if cont is None else cont)["y"]


def caffe_blobs(lstm):
    """Of a torch.nn.LSTM, in Caffe's order of blobs and gates."""
    for wx, wh, bias, other_bias in lstm.all_weights:
        for blob in (wx, bias + other_bias, wh):
            i, f, g, o = blob.chunk(4)
            yield torch.cat([i, f, o, g])


@pytest.mark.parametrize("steps", [2, 7])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("num_layers", [1, 3])
def test_mycaffes_options_are_those_of_torchs_lstm(num_layers, bidirectional, batch_first, steps, device):
    options = {"num_layers": num_layers, "bidirectional": bidirectional, "batch_first": batch_first}
    lstm = torch.nn.LSTM(3, 5, **options)
    x = torch.randn((4, steps, 3) if batch_first else (steps, 4, 3), requires_grad=True)
    h0, c0 = (torch.randn(num_layers * (1 + bidirectional), 4, 5, requires_grad=True) for _ in range(2))
    fed = {"x": x, "cont": torch.ones(x.shape[:2]), "h0": h0, "c0": c0}
    settings = " ".join(f"{name}: {value}" for name, value in options.items())
    block = f"recurrent_param {{ num_output: 5 expose_hidden: true {settings} }}"
    inputs = [feed(name, *array.shape) for name, array in fed.items()]
    net = net_of("force_backward: true", *inputs, layer("Lstm", "l", " ".join(fed), "y h c", block), device=device)
    for blob, values in zip(net.params["l"], caffe_blobs(lstm), strict=True):
        blob.data = values
    y, (h, c) = lstm(x, (h0, c0))
    expected = {"y": y, "h": h, "c": c}
    diffs = {name: torch.randn_like(top) for name, top in expected.items()}
    torch.autograd.backward(list(expected.values()), list(diffs.values()))

    tops = net.forward(**fed)
    net.backward(**diffs)

    for name, top in expected.items():
        assert_near(tops[name], top.detach())
    for name in ("x", "h0", "c0"):
        assert_near(net.blobs[name].diff, fed[name].grad)
    for wx, wh, bias, other_bias in lstm.all_weights:
        wx.data, wh.data, bias.data, other_bias.data = wx.grad, wh.grad, bias.grad, 0 * bias.grad
    for blob, gradient in zip(net.params["l"], caffe_blobs(lstm), strict=True):
        assert_near(blob.diff, gradient.detach())


@pytest.mark.parametrize("phase", ["train", "test"])
def test_dropout_falls_between_layers_in_training_as_in_torch(phase):
    lstm, x = torch.nn.LSTM(3, 5, num_layers=2, dropout=0.5).train(phase == "train"), torch.randn(6, 2, 3)
    net = recurrent_net(settings="num_layers: 2 dropout_ratio: 0.5", phase=phase)
    for blob, values in zip(net.params["y"], caffe_blobs(lstm), strict=True):
        blob.data = values
    torch.manual_seed(1)
    expected = lstm(x)[0].detach()
    torch.manual_seed(1)
    assert_near(run(net, x), expected)


@both_kinds
@pytest.mark.parametrize("settings", ["", "num_layers: 2"])
def test_a_sequence_may_come_in_pieces_of_any_length(kind, settings, device):
    x, cont = torch.randn(15, 3, 3), (torch.rand(15, 3) > 0.2).float()
    whole, in_pieces = (recurrent_net(kind, settings, device=device) for _ in range(2))
    lengths = [1, 0, 7, 2, 5]
    pieces = [run(in_pieces, *piece) for piece in zip(x.split(lengths), cont.split(lengths), strict=True)]
    assert_near(torch.cat(pieces), run(whole, x, cont))


@both_kinds
def test_a_reset_parts_two_sequences_in_both_directions(kind, device):
    net, x = recurrent_net(kind, "bidirectional: true num_layers: 2", device=device), torch.randn(11, 1, 3)
    cont = torch.tensor([0.0, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1])[:, None]
    apart = [run(net, x[:5], cont[:5]), run(net, x[5:], cont[5:])]
    assert_near(run(net, x, cont), torch.cat(apart))


def test_only_the_forward_direction_carries_its_state():
    net, x = recurrent_net(settings="bidirectional: true"), torch.randn(6, 2, 3)
    first, second = run(net, x), run(net, x)
    assert torch.equal(first[..., 5:], second[..., 5:])
    assert not torch.allclose(first[..., :5], second[..., :5])


@both_kinds
def test_a_batch_may_have_no_streams(kind):
    assert run(recurrent_net(kind), torch.zeros(6, 0, 3)).shape == (6, 0, 5)


@both_kinds
def test_backward_and_reading_blobs_move_no_state(kind, device):
    x, cont = torch.randn(6, 2, 3), torch.rand(6, 2).round().index_fill(0, torch.tensor(0), 1)
    net, trained = recurrent_net(kind, device=device), recurrent_net(kind, phase="train", device=device)
    for _ in range(3):
        assert_near(run(net, x, cont), run(trained, x, cont))
        for each in (net, trained, trained):
            each.backward(y=torch.ones(6, 2, 5))
        assert_near(net.blobs["x"].diff, trained.blobs["x"].diff)
    assert_near(2 * net.params["y"][2].diff, trained.params["y"][2].diff)


@both_kinds
def test_edited_weights_count_from_the_next_call(kind, device):
    x, cont = torch.randn(6, 2, 3), torch.tensor([0.0, 1, 1, 0, 1, 1])[:, None].expand(6, 2)
    tuned, plain = recurrent_net(kind, device=device), recurrent_net(kind, tuned=False, device=device)
    before = run(tuned, x, cont)
    for net in (tuned, plain):
        net.params["y"][2].data.data.mul_(-2)
    assert_near(after := run(tuned, x, cont), run(plain, x, cont))
    assert not torch.allclose(before, after)


@both_kinds
def test_state_passes_to_another_net_and_can_be_cleared(kind, device):
    net, other, x = recurrent_net(kind), recurrent_net(kind, device=device), torch.randn(6, 2, 3)
    fresh, receiver = run(net, x), other.graph.nodes[-1].layer
    receiver.set_state(net.graph.nodes[-1].layer.get_state())
    copied = pickle.loads(pickle.dumps(net))

    assert_near(continued := run(net, x), run(other, x))
    assert_near(run(copied, x), continued)
    receiver.set_state({})
    assert_near(run(other, x), fresh)
    with pytest.raises(InputError, match=r'layer "y": its state is "h".*, not "cursor"'):
        receiver.set_state({"cursor": 3})


@pytest.mark.parametrize("layer_class", [LSTM, RNN])
def test_runs_without_data_to_the_declared_shape(layer_class):
    params = RecurrentParams(num_output=5, num_layers=2, bidirectional=True, batch_first=True)
    recurrent, bottoms = layer_class(params, Context(bottoms=3)), [(2, 8, 3, 3), (2, 8), (2, 4)]
    shapes = [*bottoms, *(weight.shape for weight in recurrent.weights(*bottoms))]
    (top,) = recurrent.forward(*(torch.empty(shape, device="meta") for shape in shapes))
    assert [top.shape] == recurrent.reshape(*bottoms) == [(2, 8, 10)]


@both_kinds
@pytest.mark.parametrize("phase", ["train", "test"])
@pytest.mark.parametrize("cont", [[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [1, 0.5, 1, 0, 2], [1]], ids=str)
def test_keeps_the_layer_contract(kind, phase, cont):
    block = "recurrent_param { num_output: 3 num_layers: 2 bidirectional: true dropout_ratio: 0.2 }"
    markers = torch.stack([torch.tensor(cont), torch.ones(len(cont))], dim=1)
    checked = check_layer(f'type: "{kind}" {block}', (len(cont), 2, 2, 2), markers, (2, 3), phase=phase)
    assert checked.type_name == kind


def test_the_static_input_is_multiplied_once_a_call():
    lstm = LSTM(RecurrentParams(num_output=5), Context(bottoms=3))
    assert lstm.multiply_adds((6, 2, 3), (6, 2), (2, 7)) == 6 * 2 * 20 * (3 + 5) + 2 * 20 * 7


def test_needs_only_the_core():
    net = recurrent_net(registry=Registry(distributions=["caffe-core", "caffe-recurrent"]))
    assert run(net, torch.randn(6, 2, 3)).shape == (6, 2, 5)


@pytest.mark.parametrize(
    ("kind", "bottoms", "tops", "settings", "error", "message"),
    [
        ("LSTM", "x wide", "y", "", ShapeError, r"cont.* \(steps, streams\) = \(6, 2\), not \(2, 6\)"),
        ("LSTM", "flat cont", "y", "", ShapeError, r"\(steps, streams, ...\), not \(6,\)"),
        ("RNN", "x cont flat", "y", "", ShapeError, "a row for each of 2 streams"),
        ("RNN", "x cont wide", "y h", "expose_hidden: true", ShapeError, r"h0 must have shape \(1, 2, 5\)"),
        ("LSTM", "x cont h0 h0", "y h c", "", WiringError, "without expose_hidden .* 4 bottom"),
        ("LSTM", "x cont", "y", "expose_hidden: true", WiringError, r"optionally static, h0, c0\) .*\(output, hT, cT"),
        ("LSTM", "x cont", "y", "num_layers: 0", CaffeError, "num_layers"),
        ("LSTMUnit", "h0 h0 cont", "c h", "", ShapeError, r"gates \(1, N, 4H\)"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_layer(kind, bottoms, tops, settings, error, message):
    inputs = feed("x", 6, 2, 3), feed("cont", 6, 2), feed("wide", 2, 6), feed("flat", 6), feed("h0", 1, 2, 5)
    with pytest.raises(error, match=f'net.prototxt:6: layer "l": .*{message}'):
        net_of(*inputs, layer(kind, "l", bottoms, tops, f"recurrent_param {{ num_output: 5 {settings} }}"))


@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared models")
@pytest.mark.parametrize(("phase", "output"), [("train", "loss"), ("test", "loss"), ("run", "ip1")])
def test_mycaffes_char_rnn_loads_unchanged(phase, output):
    net = Net(SHARED / "caffe/mycaffe/char_rnn_train_val.prototxt", phase=phase)
    top = net.forward(data=torch.randint(128, (5, 2)), clip=torch.ones(5, 2), label=torch.zeros(10, 1))[output]

    assert [blob.shape for blob in net.params["lstm1"]] == [(2048, 15), (2048,), (2048, 512)]
    # Untrained, it finds all 128 characters about as likely.
    assert_near(top.softmax(1) if phase == "run" else (-top).exp(), torch.full(top.shape, 1 / 128), 0.05)
