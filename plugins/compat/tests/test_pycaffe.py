"""What recorded programs cannot show: refusals, later additions to pycaffe, and the path that a pass takes."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import caffe
import caffe_core
from caffe import settings
from caffe.blob import Mirror
from caffe_core import CaffeError, InputError, MissingLayerError, ShapeError
from tests.building import FASHION, feed, layer
from tests.corpus import assert_as_recorded, cases, param, recorded_arrays, under

DEPLOY, WEIGHTS = FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel"
FIT = "inner_product_param { num_output: 1 bias_term: false weight_filler { value: 2 } }"


def written(*lines, name="net.prototxt"):
    Path(name).write_text("\n".join(lines))
    return name


def python(name, bottoms, kind, tops=None):
    return layer("Python", name, bottoms, tops, f'python_param {{ module: "{__name__}" layer: "{kind}" }}')


@pytest.mark.parametrize("case", cases("nets", lambda case: not {"steps", "memory_data"} & case.facts.keys()))
def test_a_recorded_net(case, tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(case.unpack(tmp_path))
    facts, arrays = case.facts, recorded_arrays()
    weights = Path(facts.get("weights_file", "weights.caffemodel"))
    phase = caffe.TRAIN if facts.get("phase") == "train" else caffe.TEST
    net = caffe.Net("net.prototxt", phase, facts.get("level", 0), facts.get("stages"))
    if weights.exists():
        net.copy_from(weights)
    for name, array in under(arrays, "in/").items():
        net.blobs[name].reshape(*array.shape)
        net.blobs[name].data[...] = array
    net.forward()
    for name, array in under(arrays, "out_diff/").items():
        net.blobs[name].diff[...] = array
    net.backward()
    readers = {
        "out/": lambda name: net.blobs[name].data,
        "in_diff/": lambda name: net.blobs[name].diff,
        "param_diff/": lambda name: param(net, name).diff,
    }
    for prefix, read in readers.items():
        for name, expected in under(arrays, prefix).items():
            assert_as_recorded(read(name), expected, prefix + name, facts.get("tolerance", 1e-4))


def test_looking_at_shapes_leaves_the_tuned_plan_as_it_is():
    def steps(core, forward):
        seen = []
        with core.watch(lambda step, tops: seen.append([node.name for node in step.nodes])):
            forward()
        return seen

    net, core = caffe.Net(DEPLOY, WEIGHTS), caffe_core.Net(DEPLOY, WEIGHTS)
    before = [blob.data.shape for blob in net.blobs.values()]
    net.forward()
    assert [blob.shape for blob in net.blobs.values()] == before
    assert steps(net._core, net.forward) == steps(core, core.forward)


def test_contents_survive_a_reshape_while_they_fit_and_views_outlive_the_net():
    blob = caffe.Net(written(feed("x", 2, 3)), caffe.TEST).blobs["x"]
    view = blob.data
    view[...] = [[1, 2, 3], [4, 5, 6]]
    gc.collect()
    blob.reshape(np.int64(4))
    assert (blob.data.tolist(), blob.shape, blob.channels) == ([1, 2, 3, 4], [4], 1)
    blob.reshape(7)
    assert not blob.data.any()
    assert view.sum() == 21
    with pytest.raises(AttributeError):
        blob.data = view


def test_a_mirror_fetches_at_once_only_for_a_live_view():
    mirror, fetched = Mirror(), []

    def source():
        fetched.append(True)
        return torch.full((2,), float(len(fetched)))

    mirror.follow(source)
    assert not fetched
    view = mirror.view((2,))[1:]
    mirror.follow(source)
    assert view.tolist() == [2]
    del view
    mirror.follow(source)
    assert len(fetched) == 2


def test_mistakes_are_refused_by_name():
    net = caffe.Net(DEPLOY, WEIGHTS)
    with pytest.raises(RuntimeError, match=r"absent\.caffemodel: no such file"):
        caffe.Net(DEPLOY, "absent.caffemodel", caffe.TEST)
    with pytest.raises(InputError, match='"data" has shape'):
        net.forward(data=np.zeros((2, 1, 28, 28)))
    with pytest.raises(InputError, match=r'name every input .*"data"'):
        net.forward(image=np.zeros((1, 1, 28, 28)))
    with pytest.raises(CaffeError, match='did you mean "pool1"'):
        net.forward(end="pol1")
    net.blobs["data"].reshape(1, 3, 28, 28)
    with pytest.raises(ShapeError, match=r'deploy\.prototxt:\d+: layer "conv1"'):
        net.forward()


def test_working_in_place_on_a_blob_that_was_read_is_refused_in_the_prototxts_own_names():
    path = written(feed("x", 1), layer("AbsVal", "a", "x"), layer("ReLU", "relu", "x", "x"))
    with pytest.raises(CaffeError, match=r'net\.prototxt:3: layer "relu": works in place on "x", which layer "a"'):
        caffe.Net(path)


def test_weights_of_another_net_load_with_a_warning():
    net = caffe.Net(written(feed("x", 1, 2), layer("InnerProduct", "fit", "x", settings=FIT)), caffe.TEST)
    Path("empty").touch()
    for path in (WEIGHTS, "empty"):
        with pytest.warns(UserWarning, match="none of the net's layers"):
            net.copy_from(path)
    assert net.params["fit"][0].data.tolist() == [[2, 2]]


def test_weights_are_shared_and_go_through_hdf5_under_any_name():
    path = written(feed("x", 1, 2), layer("InnerProduct", "fit", "x", settings=FIT))
    first, second, third = (caffe.Net(path, caffe.TEST) for _ in range(3))
    second.share_with(first)
    first.params["fit"][0].data[...] = [3, 4]
    second.save_hdf5("weights")
    third.load_hdf5("weights")
    assert [net.forward(x=[[1, 1]])["fit"].item() for net in (second, third)] == [7, 7]
    assert Path("weights").read_bytes().startswith(b"\x89HDF")


def test_callbacks_come_between_the_layers_and_may_edit_blobs():
    lines = feed("x", 1, 2), layer("AbsVal", "a", "x"), layer("Eltwise", "sum", "x a"), "force_backward: true"
    net, calls = caffe.Net(written(*lines), caffe.TEST), []
    net.before_forward(lambda index: index == 3 and net.blobs["a"].data.fill(10))
    net.after_backward(calls.append)
    assert net.forward(x=[[-1, 2]])["sum"].tolist() == [[9, 12]]
    assert net.backward(sum=[[1, 1]])["x"].tolist() == [[0, 2]]
    assert calls == [3, 2, 1, 0]


def test_forward_backward_all_takes_any_number_of_rows():
    net = caffe.Net(written(feed("x", 2, 1), layer("InnerProduct", "fit", "x", settings=FIT), "force_backward: true"))
    tops, diffs = net.forward_backward_all(x=[[1], [2], [3]], fit=[[4], [5], [6]])
    assert (tops["fit"].tolist(), diffs["x"].tolist()) == ([[2], [4], [6]], [[8], [10], [12]])


def test_asking_for_a_gpu_that_is_not_there_warns_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(settings, "_mode", settings._Mode())
    with pytest.warns(UserWarning, match="running on the CPU"):
        caffe.set_mode_gpu()
    caffe.set_device(3)
    caffe.set_mode_gpu()
    assert caffe.Net(written(feed("x", 1)), caffe.TEST).forward(x=[5])["x"] == 5


def test_weights_are_edited_and_trained_through_views_on_any_device(device, monkeypatch):
    monkeypatch.setattr(settings, "device", lambda: device)
    written(feed("x", 1, 1), layer("InnerProduct", "fit", "x", settings=f"{FIT} loss_weight: 1"))
    solver = caffe.SGDSolver(written('net: "net.prototxt" type: "Adam" base_lr: 1 lr_policy: "fixed"', name="solver"))
    weight = solver.net.params["fit"][0].data
    weight[...], solver.net.blobs["x"].data[...] = 10, 3
    solver.step(1)
    solver.param.base_lr = 0.5
    solver.step(1)
    assert (weight.item(), solver.lr, solver.iter, solver.net.blobs["fit"].data.item()) == (5.5, 0.5, 2, 21)


def test_a_solvers_field_takes_effect_or_is_refused():
    written(feed("x", 1, 1), layer("InnerProduct", "fit", "x", settings=f"{FIT} loss_weight: 1"))
    solver = caffe.get_solver(written('net: "net.prototxt" lr_policy: "fixed"', name="solver"))
    solver.param.snapshot_prefix = "later"
    solver.snapshot()
    assert Path("later_iter_0.caffemodel").exists()
    with pytest.raises(CaffeError, match="type has had its effect"):
        solver.param.type = "Adam"


class Doubling(caffe.Layer):
    """Works in place, and counts its passes."""

    passes = 0

    def forward(self, bottom, top):
        self.passes += 1
        bottom[0].data[...] *= 2

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 2 * top[0].diff


class Positives(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        found = bottom[0].data[bottom[0].data > 0]
        if not found.size:
            raise LookupError("none")
        top[0].reshape(*found.shape)
        top[0].data[...] = found


@pytest.fixture
def _importable(monkeypatch):
    monkeypatch.setitem(sys.modules, __name__, sys.modules.get(__name__) or type(sys)(__name__))
    vars(sys.modules[__name__]).update(Doubling=Doubling, Positives=Positives)


@pytest.mark.usefixtures("_importable")
def test_a_python_layer_runs_once_a_pass_though_the_core_replays():
    lines = feed("x", 2), layer("AbsVal", "a", "x"), python("twice", "a", "Doubling", "a"), layer("Power", "y", "a")
    net = caffe.Net(written(*lines, "force_backward: true"), caffe.TEST)
    assert net.forward(x=[-1, 3])["y"].tolist() == [2, 6]
    assert net.backward(y=[1, 5])["x"].tolist() == [-2, 10]
    assert (net.blobs["a"].data.tolist(), net.layer_dict["twice"].passes) == ([2, 6], 1)


@pytest.mark.usefixtures("_importable")
def test_a_python_layer_may_reshape_in_forward_and_raise_what_it_likes():
    net = caffe.Net(written(feed("x", 3), python("some", "x", "Positives"), layer("AbsVal", "y", "some")), caffe.TEST)
    assert net.forward(x=[1, -2, 3])["y"].tolist() == [1, 3]
    assert net.blobs["some"].shape == (2,)
    with pytest.raises(LookupError, match="none"):
        net.forward(x=[0, 0, 0])


def test_only_import_caffe_lets_a_prototxt_import_a_module():
    path = written(layer("Python", "x", settings='python_param { module: "not_there" layer: "Mine" }'))
    with pytest.raises(MissingLayerError):
        caffe_core.Net(path)
    for build in (lambda: caffe.Net(path, caffe.TEST), lambda: caffe_core.Net(path, registry=caffe.registry())):
        with pytest.raises(ImportError, match=r'net\.prototxt:1: layer "x": there is no module "not_there"'):
            build()


@pytest.fixture
def averaging():
    """A model that gives the mean of each channel of a 4x4 image, and an image that brightens downwards."""
    path = written(feed("data", 3, 3, 4, 4), layer("Pooling", "mean", "data", settings=AVERAGE))
    Path("none").touch()
    Image.fromarray(np.broadcast_to(np.arange(0, 60, 10, np.uint8)[:, None, None], (6, 6, 3)).copy()).save("ramp.png")
    return path, "none"


AVERAGE = "pooling_param { pool: AVE global_pooling: true }"


def test_a_classifier_averages_ten_crops(averaging):
    classifier = caffe.Classifier(*averaging, image_dims=(6, 6), raw_scale=255, mean=np.array([0, 1, 2]))
    image = caffe.io.load_image("ramp.png")
    image[0] = 100 / 255
    # Of ten crops, four hold rows 0 to 3 (mean 40), four rows 2 to 5 (35), and two rows 1 to 4 (25).
    np.testing.assert_allclose(classifier.predict([image]), [[35, 34, 33]], rtol=1e-5)
    np.testing.assert_allclose(classifier.predict([image], oversample=False).ravel(), [25, 24, 23], rtol=1e-5)


def test_an_image_smaller_than_its_crops_is_refused():
    with pytest.raises(ValueError, match="too small for crops of 4x4"):
        caffe.io.oversample([np.zeros((3, 9, 1))], (4, 4))


def test_a_detector_scores_each_window_and_fills_missing_context_with_the_mean(averaging):
    found = caffe.Detector(*averaging, raw_scale=255).detect_windows([("ramp.png", [[0, 0, 4, 4], [2, 1, 6, 5]])])
    assert [(each["filename"], round(each["prediction"].max())) for each in found] == [
        ("ramp.png", n) for n in (15, 35)
    ]
    padding = caffe.Detector(*averaging, mean=np.array([0.5] * 3), context_pad=1)
    crop = padding.crop(np.ones((40, 40, 3), "f4"), [0, 10, 9, 19])
    assert crop[:, 0, 0].tolist() == [0.5, 1, 1, 1]


def test_importing_caffe_waits_with_torch():
    code = "import sys, caffe, caffe.commands; assert caffe.TEST == 1 and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_backward_runs_only_the_layers_that_forward_left_out():
    lines = feed("x", 50), layer("Dropout", "kept", "x"), "force_backward: true"
    net = caffe.Net(written(*lines), caffe.TRAIN)
    net.blobs["x"].data[...] = 1
    kept = net.forward(start="kept")["kept"]
    assert net.backward(kept=np.ones(50))["x"].tolist() == kept.tolist()
