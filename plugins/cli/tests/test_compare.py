import numpy as np
import pytest
import torch

from tests.building import FASHION, fashion

MODEL = (FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel")


def record(net):
    net.forward(data=torch.rand(2, 1, 28, 28))
    np.savez("blobs.npz", **{name: blob.data.numpy() for name, blob in net.blobs.items()})
    return "blobs.npz"


def test_a_net_agrees_with_its_plain_plan(caffe):
    done = caffe("compare", *MODEL, record(fashion(tuned=False)))
    assert (done.status, done.out.splitlines()[-1]) == (0, "All 14 recorded blobs agree to 0.0001.")


@pytest.mark.parametrize(
    ("changed", "verdict"),
    [
        ("latent", 'layer "latent": "latent" is the first blob that differs'),
        (
            "wide/scale",
            'layer "wide/relu": "wide" is the first blob that differs; '
            'the cause may also be in "wide/scale", "wide/bn", "wide", not recorded',
        ),
    ],
)
def test_the_first_layer_that_differs_is_named(caffe, changed, verdict):
    net = fashion(tuned=False)
    net.params[changed][1].data.add_(0.01)
    done = caffe("compare", *MODEL, record(net))
    assert done.status == 1
    assert done.out.splitlines()[-1].endswith(verdict)


def test_a_file_without_the_input_or_with_pickles_is_refused(caffe):
    np.savez("blobs.npz", prob=np.zeros((1, 10)))
    assert 'needs input "data" and another blob, but has "prob"' in caffe("compare", *MODEL, "blobs.npz").err
    np.savez("blobs.npz", data=np.array([{}], object))
    assert "blobs.npz: cannot read" in caffe("compare", *MODEL, "blobs.npz").err
