"""`caffe.dnn` beside OpenCV 4's own."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import caffe
from caffe import dnn
from caffe_core import InputError, WeightsError
from tests.building import FASHION, feed, layer, randomised

FILES = str(FASHION / "deploy.prototxt"), str(FASHION / "fashion.caffemodel")
PHOTO = np.random.default_rng(0).integers(0, 256, (61, 83, 3), dtype=np.uint8)


def convolution(name, bottom, count, top=None):
    return layer(
        "Convolution", name, bottom, top, f"convolution_param {{ num_output: {count} kernel_size: 3 stride: 2 }}"
    )


def model(*lines):
    """With OpenCV's old input fields, and random weights."""
    Path("net.prototxt").write_text("\n".join(['input: "data" input_shape { dim: [1, 3, 31, 31] }', *lines]))
    net = caffe.Net("net.prototxt", caffe.TEST)
    randomised(net._core)
    net.save("net.caffemodel")
    return "net.prototxt", "net.caffemodel"


def detector(threshold):
    def head(name, count):
        turned = layer("Permute", f"{name}_last", name, settings="permute_param { order: [0, 2, 3, 1] }")
        return convolution(name, "features", count), turned

    return model(
        convolution("features", "data", 4),
        *head("loc", 4),
        layer("Flatten", "offsets", "loc_last"),
        *head("conf", 2),
        layer("Reshape", "pairs", "conf_last", settings="reshape_param { shape { dim: [0, -1, 2] } }"),
        layer("Softmax", "chances", "pairs", settings="softmax_param { axis: 2 }"),
        layer("Flatten", "scores", "chances"),
        layer("PriorBox", "priors", "loc data", settings="prior_box_param { min_size: 9 variance: 0.1 clip: false }"),
        layer(
            "DetectionOutput",
            "detection_out",
            "offsets scores priors",
            settings=f"""detection_output_param {{ num_classes: 2 keep_top_k: 200 code_type: CENTER_SIZE
                share_location: true background_label_id: 0 confidence_threshold: {threshold}
                nms_param {{ nms_threshold: 0.45 top_k: 100 }} }}""",
        ),
    )


def on_both(program):
    return program(dnn), program(cv2.dnn)


@pytest.mark.parametrize("threshold", [0.6, 0.99999])
def test_a_face_detector_gets_opencvs_rows(threshold):
    files = detector(threshold)

    def detect(module):
        net = module.readNetFromCaffe(*files)
        net.setPreferableBackend(module.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(module.DNN_TARGET_CPU)
        net.setInput(module.blobFromImage(PHOTO, 1 / 64, (39, 35), (104.0, 177.0, 123.0)))
        return net.forward()

    ours, theirs = on_both(detect)
    assert ours.shape == (1, 1, 200, 7)
    assert ours.any() == (threshold < 0.9)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_layers_are_named_numbered_and_read_as_in_opencv():
    files = model(
        convolution("first", "data", 4, "made"),
        layer("ReLU", "relu", "made", "made"),
        layer("Pooling", "pool", "made", "pooled", "pooling_param { kernel_size: 2 }"),
        layer("Sigmoid", "other", "made"),
    )

    def look(module):
        net = module.readNet(*files[::-1])

        def forward(*names):
            net.setInput(module.blobFromImages([PHOTO, PHOTO[::-1]], size=(21, 17)), "data", 0.01, (1, 2, 3))
            return net.forward(*names)

        ends = net.getUnconnectedOutLayersNames(), net.getUnconnectedOutLayers().tolist()
        names = net.getLayerNames(), ends, net.getLayerId("pool"), net.getLayerId("first"), net.getLayer(2).type
        return names, [forward("made"), *forward(["pool", "relu"]), forward(), net.getLayer(1).blobs[0]]

    (our_names, ours), (their_names, theirs) = on_both(look)
    assert our_names == their_names
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our, their, atol=1e-5)


def test_a_top_that_is_overwritten_can_be_asked_for_with_a_later_one():
    net = dnn.readNetFromCaffe(*(np.fromfile(path, np.uint8) for path in FILES))
    net.setInput(dnn.blobFromImage(PHOTO[..., 0], 1 / 256, (28, 28)))
    raw, rectified, chances = net.forward(["conv1", "conv1/relu", "prob"])
    assert raw.min() < 0 == rectified.min()
    assert chances.sum() == pytest.approx(1)


@pytest.mark.parametrize("with_opencv", [True, False])
@pytest.mark.parametrize("image", [PHOTO, PHOTO[..., 0], PHOTO.astype("f4")], ids=["bytes", "grey", "floats"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (30, 20), "mean": 100, "scalefactor": 0.5},
        {"size": (200, 130), "mean": (1, 2, 3), "swapRB": True},
        {"size": (40, 40), "crop": True},
    ],
)
def test_blobs_from_images_are_opencvs(image, options, with_opencv, monkeypatch):
    expected = cv2.dnn.blobFromImage(image, **options)
    if not with_opencv:
        monkeypatch.setitem(sys.modules, "cv2", None)
    np.testing.assert_allclose(dnn.blobFromImage(image, **options), expected, atol=2e-3)


def test_a_layer_that_the_file_leaves_empty_must_be_filled_by_hand():
    text = "\n".join([feed("x", 1, 2), layer("Scale", "gain", "x")]).encode()
    net = dnn.readNetFromCaffe(bufferProto=text)
    with pytest.raises(InputError, match="call setInput"):
        dnn.readNetFromCaffe(*FILES).forward()
    net.setInput(np.array([[1, 2]]))
    gain = net.getLayer(net.getLayerId("gain"))
    with pytest.raises(WeightsError, match='layer "gain": no weights were read'):
        net.forward()
    with pytest.raises(WeightsError, match=r"hold \[2\] values"):
        gain.blobs = [np.ones(3)]
    assert gain.blobs == ()
    gain.blobs = [np.full((1, 2), 2.5)]
    assert net.forward().tolist() == [[2.5, 5]]


def test_a_registered_layer_takes_the_place_of_a_type():
    class CentreCrop:
        def __init__(self, params, blobs):
            self.shift = params["offset"]

        def getMemoryShapes(self, inputs):
            self.side = inputs[1][2]
            self.start = (inputs[0][2] - self.side) // 2 + self.shift
            return [[*inputs[0][:2], self.side, self.side]]

        def forward(self, inputs):
            return [inputs[0][:, :, self.start : self.start + self.side, self.start : self.start + self.side]]

    files = model(
        convolution("small", "data", 1), layer("Crop", "cut", "data small", settings="crop_param { offset: 1 }")
    )
    dnn.registerLayer("Crop", CentreCrop)
    try:
        net = dnn.readNetFromCaffe(*files)
    finally:
        dnn.unregisterLayer("Crop")
    net.setInput(blob := dnn.blobFromImage(PHOTO[:11, :11]))
    assert net.forward().tolist() == blob[..., 4:9, 4:9].tolist()


def test_the_rest_is_left_to_opencv(monkeypatch):
    monkeypatch.setattr(cv2, "dnn", dnn)
    assert list(cv2.dnn.NMSBoxes([[0, 0, 10, 10], [1, 1, 10, 10]], [0.5, 0.9], 0.1, 0.3)) == [1]
