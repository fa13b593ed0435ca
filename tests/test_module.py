import copy

import pytest
import torch
from torch import nn

from caffe_core import InputError, ShapeError
from tests.building import assert_near, fashion, feed, layer, net_of, randomised


def dense(name, bottom, outputs, settings=""):
    return layer("InnerProduct", name, bottom, settings=f"{settings} inner_product_param {{ num_output: {outputs} }}")


def test_gives_the_net_s_answers_with_and_without_autograd(device):
    net, x = fashion(device=device), torch.rand(3, 1, 28, 28, device=device)
    module, expected = net.module(), net.forward(data=x)["prob"]
    assert not module.training
    assert_near(module(x).detach(), expected)
    for mode in (torch.no_grad, torch.inference_mode, torch.no_grad):
        with mode():
            assert_near(module(data=x), expected)


def test_parameters_are_named_for_their_layers_and_statistics_are_buffers():
    module = fashion().module()
    assert [name for name, _ in module.named_parameters()][:3] == ["conv1.0", "conv1/scale.0", "conv1/scale.1"]
    assert [name for name, _ in module.named_buffers()][:3] == ["conv1/bn.0", "conv1/bn.1", "conv1/bn.2"]


def test_awkward_names_shared_weights_and_frozen_ones():
    tied = 'param { name: "w" } param { lr_mult: 0 }'
    module = net_of(feed("x", 1, 2), dense("train", "x", 2, tied), dense("a.b", "train", 2, tied)).module()
    assert {name: each.requires_grad for name, each in module.named_parameters()} == {
        "train_.0": True,
        "train_.1": False,
        "a_b.1": False,
    }


def test_an_optimiser_fine_tunes_the_net_itself_from_inside_another_module(device):
    net = randomised(net_of(feed("x", 1, 2), dense("y", "x", 1), device=device))
    model, x = nn.Sequential(nn.Flatten(), net.module()), torch.randn(64, 1, 2, device=device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.3, fused=True)
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.mse_loss(model(x), 3 * x[..., 0] - x[..., 1] + 2).backward()
        optimiser.step()
        net.forward(x=[[1, 1]])
        with torch.no_grad():
            model(x)
    assert net.forward(x=[[10, 1]])["y"].item() == pytest.approx(31, abs=1e-3)
    with torch.no_grad():
        assert model(torch.tensor([[10.0, 1]], device=device)).item() == pytest.approx(31, abs=1e-3)


def test_gradients_match_finite_differences_in_double_precision():
    lines = (feed("x", 2, 3), dense("a", "x", 4), layer("TanH", "tanh", "a", "a"), dense("y", "a", 2))
    module = randomised(net_of(*lines)).module().double()
    assert torch.autograd.gradcheck(module, [torch.randn(2, 3, dtype=torch.double, requires_grad=True)])


def test_train_and_eval_switch_dropout_and_batch_norm(device):
    net = net_of(feed("x", 2, 1), layer("BatchNorm", "normal", "x"), layer("Dropout", "dropped", "x"), device=device)
    module, x = net.module().train(), torch.tensor([[1.0], [3.0]], device=device).repeat(50, 1)
    outputs = module(x)
    assert set(outputs["dropped"].flatten().tolist()) == {0, 2, 6}
    assert net.params["normal"][0].data.tolist() == [2]
    assert torch.equal(module.eval()(x)["dropped"], x)
    assert module(x + 10)["normal"].mean().item() == pytest.approx(10 / (100 / 99) ** 0.5, rel=1e-4)


def test_state_dict_copies_and_moves(device):
    x, source, target = torch.rand(1, 1, 28, 28), fashion().module(), randomised(fashion()).module()
    with torch.no_grad():
        target(x)
        target.load_state_dict(source.state_dict())
        assert_near(target(x), source(x))
        assert_near(copy.deepcopy(target).to(device)(x.to(device)), source(x))


def test_mistakes_are_refused_as_by_the_net():
    module = fashion().module()
    with pytest.raises(InputError, match='one tensor for each of "data"'):
        module(image=torch.zeros(1))
    with pytest.raises(ShapeError, match='layer "conv1"'):
        module(torch.zeros(1, 3, 28, 28))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torch_can_export_it():
    module, x = fashion().module(), torch.rand(2, 1, 28, 28)
    assert_near(torch.export.export(module, (x,)).module()(x).detach(), module(x).detach())
