"""Every layer class of ours keeps the contract. A new one needs a sample here."""

import h5py
import lmdb
import numpy as np
import pytest
import torch
from PIL import Image

from caffe_core import Registry
from caffe_core.registry import catalogue
from caffe_core.testing import check_layer

IMAGES, VECTORS = (2, 4, 5, 6), (3, 4)
LABELS = torch.tensor([0, 3, 1])
POSITIVE = torch.linspace(0.1, 0.9, 12).view(VECTORS).requires_grad_()
GOES_ON = torch.tensor([[0, 0], [1, 1], [1, 0]])
REGIONS = torch.tensor([[0, 0, 0, 9, 7], [1, 3, 1, 20, 6]])
FILTERS = "convolution_param { num_output: 4 kernel_size: 3 %s }"


def noise(*shape):
    """For a bottom that gets no gradient."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


def sample(settings, *bottoms, **options):
    return lambda type_name: check_layer(f'type: "{type_name}" {settings}', *bottoms, **options)


def on_images(settings="", **options):
    return sample(settings, IMAGES, **options)


PRIORS = torch.stack([torch.cat([noise(6, 2), noise(6, 2) + 0.5], 1), torch.full((6, 4), 0.1)]).view(1, 2, 24)
PROPOSING = noise(1, 2, 3, 4), noise(1, 4, 3, 4), torch.tensor([[48, 64, 1, 1]])
HASHED = noise(3, 8), noise(3, 6), noise(*VECTORS), LABELS

PLAIN = "AbsVal BNLL ELU Exp Flatten LRN Mish MVN PReLU ReLU6 Sigmoid Softmax Swish TanH Threshold Reduction"
SAMPLES = {
    **{name: [on_images()] for name in PLAIN.split()},
    "Accuracy": [sample("", VECTORS, LABELS, tops=2)],
    "ArgMax": [
        on_images("argmax_param { axis: 1 top_k: 2 }"),
        on_images("argmax_param { out_max_val: true }", gradients=False),
    ],
    "Axpy": [sample("", (2, 4), IMAGES, IMAGES)],
    "BatchNorm": [
        on_images(f"batch_norm_param {{ {fields} }}", phase=phase)
        for fields in ("", "scale_bias: true", "bias_term: true", "engine: MKLDNN")
        for phase in ("test", "train")
    ],
    "BatchReindex": [sample("", VECTORS, torch.tensor([2, 0, 0, 1]))],
    "Bias": [on_images(), sample("bias_param { axis: 2 }", IMAGES, (5, 6))],
    "BinaryHash": [
        sample("binaryhash_param { cache_depth: 2 pool_size: 3 top_k: 2 }", *HASHED, phase=phase)
        for phase in ("test", "train")
    ],
    "BN": [
        on_images(f"bn_param {{ {fields} }}", phase=phase)
        for fields in ("", "bn_mode: INFERENCE", "momentum: 0.5", "frozen: true")
        for phase in ("test", "train")
    ],
    "Clip": [on_images("clip_param { min: -0.5 max: 1 }")],
    "Concat": [sample("", IMAGES, (2, 1, 5, 6))],
    "ContrastiveLoss": [sample("contrastive_loss_param { margin: 9 }", VECTORS, VECTORS, torch.tensor([0, 1, 0]))],
    "Convolution": [on_images(FILTERS % "group: 2 pad: 1"), on_images(FILTERS % "hole: 2")],
    "ConvolutionDepthwise": [on_images(FILTERS % "")],
    "Crop": [sample("crop_param { offset: 1 }", IMAGES, (2, 1, 3, 3))],
    "CropCenter": [on_images("crop_center_param { crop_size: [0, 0, 1, 2] }")],
    "Data": [sample('data_param { source: "lmdb" batch_size: 2 }', tops=2)],
    "Deconvolution": [on_images(FILTERS % "stride: 2"), on_images(FILTERS % "hole: 2")],
    "DepthwiseConvolution": [on_images(FILTERS % "group: 4")],
    "DetectionOutput": [sample("detection_output_param { num_classes: 3 }", noise(2, 24), noise(2, 18), PRIORS)],
    "Dropout": [
        on_images(f"dropout_param {{ {fields} }}", phase=phase)
        for fields in ("", "scale_train: false", "sample_weights_test: true")
        for phase in ("test", "train")
    ],
    "DummyData": [sample('dummy_data_param { shape { dim: [2, 3] } data_filler { type: "gaussian" } }')],
    "Eltwise": [sample(f"eltwise_param {{ operation: {each} }}", IMAGES, IMAGES) for each in ("SUM", "PROD", "MAX")],
    "Embed": [sample("embed_param { input_dim: 4 num_output: 2 }", LABELS)],
    "EuclideanLoss": [sample("", VECTORS, VECTORS)],
    "Filter": [sample("", VECTORS, LABELS)],
    "HDF5Data": [sample('hdf5_data_param { source: "files.txt" batch_size: 2 }')],
    "HDF5Output": [sample('hdf5_output_param { file_name: "written.h5" }', VECTORS, LABELS, tops=0)],
    "HingeLoss": [sample("", VECTORS, LABELS)],
    "Im2col": [on_images(FILTERS % "")],
    "ImageData": [sample('image_data_param { source: "images.txt" batch_size: 2 }', tops=2)],
    "InfogainLoss": [sample("", VECTORS, LABELS, noise(4, 4))],
    "InnerProduct": [on_images("inner_product_param { num_output: 3 }")],
    "Input": [sample("input_param { shape { dim: [2, 3] } }")],
    "Interp": [on_images("interp_param { zoom_factor: 2 pad_end: -1 }")],
    "LabelMapping": [sample('labelmapping_param { mapping: "3->0" }', LABELS)],
    "Log": [sample("", POSITIVE)],
    "LSTM": [sample("recurrent_param { num_output: 4 }", (3, 2, 5), GOES_ON)],
    "LSTMUnit": [sample("", (1, 2, 3), (1, 2, 12), GOES_ON[2:], tops=2)],
    "MemoryData": [sample("memory_data_param { batch_size: 2 channels: 1 height: 2 width: 3 }", tops=2)],
    "MultinomialLogisticLoss": [sample("", POSITIVE, LABELS)],
    "Normalize": [on_images(), on_images("normalize_param { }", tops=2)],
    "Parameter": [sample("parameter_param { shape { dim: [2, 3] } }")],
    "Permute": [on_images("permute_param { order: [0, 2, 3] }")],
    "Pooling": [
        on_images("pooling_param { kernel_size: 2 stride: 2 }", tops=2),
        on_images("pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }"),
        on_images("pooling_param { pool: AVE kernel_size: 3 pad: 1 avg_include_pad: false }"),
        sample("pooling_param { pool: STOCHASTIC kernel_size: 2 }", POSITIVE[None, None], phase="train"),
    ],
    "Power": [on_images("power_param { power: 2 shift: 1 }"), on_images("power_param { scale: 2 shift: 1 }")],
    "PriorBox": [sample("prior_box_param { min_size: 4 aspect_ratio: 2 }", IMAGES, (2, 3, 20, 24))],
    "Proposal": [sample("proposal_param { ratio: 1 scale: 2 }", *PROPOSING, tops=2)],
    "ProposalLayer": [sample('python_param { param_str: "{ratios: [1], scales: [2]}" }', *PROPOSING, tops=2)],
    "PSROIPooling": [sample("psroi_pooling_param { spatial_scale: 0.5 output_dim: 1 group_size: 2 }", IMAGES, REGIONS)],
    "ReLU": [on_images(), on_images("relu_param { negative_slope: 0.1 }")],
    "Reorg": [sample(f"reorg_param {{ stride: 2 reverse: {each} }}", (2, 4, 4, 6)) for each in ("false", "true")],
    "Reshape": [on_images("reshape_param { shape { dim: [0, -1, 2] } }")],
    "RNN": [sample("recurrent_param { num_output: 4 }", (3, 2, 5), GOES_ON)],
    "ROIPooling": [sample("roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }", IMAGES, REGIONS)],
    "Scale": [on_images("scale_param { bias_term: true }"), sample("scale_param { axis: 0 }", IMAGES, (2, 4))],
    "ShuffleChannel": [on_images("shuffle_channel_param { group: 2 }")],
    "SigmoidCrossEntropyLoss": [sample("", VECTORS, noise(*VECTORS))],
    "Silence": [on_images(tops=0)],
    "Slice": [on_images(tops=2)],
    "SmoothL1Loss": [sample("", VECTORS, VECTORS, noise(*VECTORS), noise(*VECTORS))],
    "SoftmaxWithLoss": [sample("", VECTORS, LABELS)],
    "Split": [on_images(tops=2)],
    "SPP": [on_images("spp_param { pyramid_height: 2 }")],
    "Tile": [on_images("tile_param { tiles: 2 }")],
    "Upsample": [on_images("upsample_param { scale: 3 }"), sample("", (1, 1, 1, 3), LABELS.view(1, 1, 1, 3))],
    "WindowData": [
        sample('window_data_param { source: "windows.txt" batch_size: 4 } transform_param { crop_size: 3 }', tops=2)
    ],
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A folder with something for each data layer to read."""
    folder = tmp_path_factory.mktemp("sources")
    Image.fromarray(np.arange(144, dtype=np.uint8).reshape(6, 8, 3)).save(folder / "image.png")
    (folder / "images.txt").write_text("image.png 1\n")
    (folder / "windows.txt").write_text("# 0\nimage.png\n3 6 8\n2\n1 0.9 0 0 4 4\n0 0.1 2 2 6 5\n")
    (folder / "files.txt").write_text("rows.h5\n")
    with h5py.File(folder / "rows.h5", "w") as file:
        file["top0"] = np.arange(12.0).reshape(4, 3)
    with lmdb.open(str(folder / "lmdb")) as database, database.begin(write=True) as transaction:
        transaction.put(b"0", b"\x08\x01\x10\x02\x18\x02\x22\x04abcd\x28\x07")  # a Datum of 1x2x2 bytes, label 7
    return folder


@pytest.mark.parametrize(
    "type_name", sorted({"Input", *(name for package in catalogue.packages().values() for name in package.types)})
)
def test_every_class_of_a_type_keeps_the_contract(type_name, sources, monkeypatch):
    monkeypatch.chdir(sources)
    checked = {check(type_name) for check in SAMPLES[type_name]}
    assert checked == set(Registry(distributions=catalogue.packages()).candidates(type_name).classes)
