"""Beyond the recorded cases: sizes that take several blocks, ties, gradients and refusals."""

import itertools
import math

import numpy as np
import pytest
import torch

from caffe_core import CaffeError, Elementwise, Registry
from caffe_detection.common.suppression import NO_BOX, best, suppress
from tests.building import assert_near, feed, layer, net_of


def overlap(first, second, edge):
    width, height = (max(min(first[i + 2], second[i + 2]) - max(first[i], second[i]) + edge, 0) for i in (0, 1))
    areas = sum((box[2] - box[0] + edge) * (box[3] - box[1] + edge) for box in (first, second))
    return width * height / (areas - width * height)


def one_by_one(boxes, scores, limit, eta, edge):
    kept = []
    for index, box in enumerate(boxes):
        if scores[index] > NO_BOX and all(overlap(box, boxes[other], edge) <= limit for other in kept):
            kept.append(index)
            limit *= eta if limit > 0.5 else 1
    return kept


@pytest.mark.parametrize(
    ("classes", "count", "most", "eta", "edge"),
    [(1, 900, None, 1, 1), (1, 900, 150, 1, 1), (5, 200, 220, 1, 0), (5, 200, None, 0.99, 0), (40, 50, 9, 0.9, 0)],
)
def test_suppression_is_the_greedy_one(classes, count, most, eta, edge, device):
    corners = torch.rand(2, classes, count, 2, dtype=torch.float64) * 30
    boxes = torch.cat([corners, corners + 15 + 10 * torch.rand_like(corners)], -1)
    scores = torch.rand(2, classes, count).sort(descending=True).values
    scores[scores < 0.1] = NO_BOX

    kept = suppress(boxes.to(device), scores.to(device), 0.6, most=most, eta=eta, edge=edge)

    for image in range(2):
        survivors = [
            [label, index]
            for label in range(classes)
            for index in one_by_one(boxes[image, label].tolist(), scores[image, label].tolist(), 0.6, eta, edge)
        ]
        survivors.sort(key=lambda place: -scores[image, *place])
        assert kept[image].nonzero().tolist() == sorted(survivors[:most])


def test_a_chain_of_boxes_that_each_overlap_the_next_keeps_every_other(device):
    starts = torch.arange(300.0, device=device)
    boxes = torch.stack([starts, 0 * starts, starts + 2, 0 * starts + 1], -1)[None, None]
    assert suppress(boxes, 300 - starts[None, None], 0.3).flatten().tolist() == [True, False] * 150


def test_the_earlier_box_wins_a_tie_and_nan_comes_last(device):
    scores = torch.tensor([math.nan, *[0.5, 1.0] * 200], device=device)
    assert best(scores, 500).tolist() == [*range(2, 401, 2), *range(1, 400, 2), 0]


def random_regions(images, count):
    """Many cross the edge or lie outside it, and some are inside out."""
    corners = torch.randint(-20, 130, (count, 2)) / 2
    return torch.cat([torch.randint(images, (count, 1)), corners, corners + torch.randint(-4, 150, (count, 2))], 1)


def pooling(kind, block, features, regions, device):
    lines = (feed("x", *features.shape), feed("rois", 1, 5), layer(kind, "y", "x rois", settings=block))
    return net_of("force_backward: true", *lines, device=device), {"x": features, "rois": regions}


def c_round(value):
    return math.copysign(math.floor(abs(value) + 0.5), value)


def test_roi_pooling_takes_the_maximum_of_each_bin(device):
    features, regions = torch.randn(2, 3, 19, 33), random_regions(2, 60)
    expected = torch.zeros(60, 3, 3, 7)
    for (at, (image, *corners)), i, j in itertools.product(enumerate(regions.tolist()), range(3), range(7)):
        x1, y1, x2, y2 = (int(c_round(corner / 2)) for corner in corners)
        tall, wide = np.float32(max(y2 - y1 + 1, 1)) / 3, np.float32(max(x2 - x1 + 1, 1)) / 7
        rows = slice(max(y1 + math.floor(i * tall), 0), max(y1 + math.ceil((i + 1) * tall), 0))
        columns = slice(max(x1 + math.floor(j * wide), 0), max(x1 + math.ceil((j + 1) * wide), 0))
        if (cells := features[int(image), :, rows, columns]).numel():
            expected[at, :, i, j] = cells.amax((1, 2))
    block = "roi_pooling_param { pooled_h: 3 pooled_w: 7 spatial_scale: 0.5 }"
    net, inputs = pooling("ROIPooling", block, features, regions, device)
    assert net.forward(**inputs)["y"].cpu().equal(expected)


def test_a_tie_in_a_bin_gives_its_gradient_to_one_cell(device):
    block, region = "roi_pooling_param { pooled_h: 1 pooled_w: 1 }", torch.tensor([[0, 0, 0, 2, 1]])
    net, inputs = pooling("ROIPooling", block, torch.ones(1, 1, 2, 3), region, device)
    net.backward(y=net.forward(**inputs)["y"])
    assert net.blobs["x"].diff.flatten().tolist() == [1, 0, 0, 0, 0, 0]


def test_psroi_pooling_keeps_its_digits_on_a_large_map(device):
    features = torch.randn(1, 1, 300, 300) + 1000
    block = "psroi_pooling_param { spatial_scale: 1 output_dim: 1 group_size: 1 }"
    net, inputs = pooling("PSROIPooling", block, features, torch.tensor([[0, 298, 299, 299, 299]]), device)
    assert_near(net.forward(**inputs)["y"].squeeze(), features[0, 0, 299, 298:].mean(), 1e-7)


def faster_rcnn(param_str, module="rpn.proposal_layer", **options):
    python = f'python_param {{ module: "{module}" layer: "ProposalLayer" param_str: "{param_str}" }}'
    return net_of(
        *(feed("scores", 1, 2, 1, 2), feed("offsets", 1, 4, 1, 2), feed("info", 1, 3)),
        layer("Python", "rois", "scores offsets info", settings=python),
        layer("ROIPooling", "y", "offsets rois", settings="roi_pooling_param { pooled_h: 2 pooled_w: 2 }"),
        layer("InnerProduct", "z", "y", settings="inner_product_param { num_output: 3 }"),
        **options,
    )


ONE_ANCHOR = r"'feat_stride': 40\n'scales': !!python/tuple [2]\n'ratios': [1]"


def test_proposals_are_clipped_and_sorted_and_may_be_none(device):
    net, inputs = faster_rcnn(ONE_ANCHOR, device=device), {"offsets": torch.zeros(1, 4, 1, 2)}
    inputs["scores"] = [[[[0.8, 0.1]], [[0.2, 0.9]]]]
    net.forward(**inputs, info=[[100, 60, 1]])
    # The anchor is (-8, -8, 23, 23), and decoding moves its far corner out by a pixel.
    assert net.blobs["rois"].data.tolist() == [[0, 32, 0, 59, 24], [0, 0, 0, 24, 24]]
    assert net.forward(**inputs, info=[[100, 60, 5]])["z"].shape == (0, 3)


@pytest.mark.parametrize(
    ("param_str", "message"),
    [
        ("'feat_stride': [", "not plain YAML"),
        ("!!python/name:os.getcwd ''", "not plain YAML"),
        ("'pre_nms': 5", 'wrong at "pre_nms"'),
        ("'scales': [0]", 'wrong at "scales"'),
        ("'feat_stride': 16", "9 anchors need 18 channels"),
    ],
)
def test_a_bad_param_str_is_refused(param_str, message):
    with pytest.raises(CaffeError, match=f'net.prototxt:4: layer "rois": .*{message}'):
        faster_rcnn(param_str)


def test_another_module_s_class_of_the_same_name_is_left_to_the_python_layer():
    class Python(Elementwise):
        bottoms = 3

        def reshape(self, *bottoms):
            return 1, 5

    types = ["ProposalLayer", "ROIPooling", "InnerProduct"]
    with pytest.raises(CaffeError, match=r'module is "mine", but the built-in'):
        faster_rcnn(ONE_ANCHOR, "mine", registry=Registry(types=types))
    registry = Registry(types=types)
    registry.add(Python)
    modules = ("mine", "rpn.proposal_layer")
    kinds = [faster_rcnn(ONE_ANCHOR, module, registry=registry).graph.nodes[3].type for module in modules]
    assert kinds == ["Python", "ProposalLayer"]


def test_priors_are_laid_out_once_for_each_size_and_stay_the_caller_s():
    block, tops = "prior_box_param { min_size: 2 }", []
    net = net_of(feed("x", 1, 1, 1, 1), feed("image", 1, 1, 4, 4), layer("PriorBox", "y", "x image", None, block))
    with net.watch(lambda step, outputs: tops.extend(outputs)):
        for side, corner in ((4, 0.25), (8, 0.375), (4, 0.25)):
            priors = net.forward(x=torch.zeros(1, 1, 1, 1), image=torch.zeros(1, 1, side, side))["y"]
            assert priors[0, 0].tolist() == [corner, corner, 1 - corner, 1 - corner]
            priors.zero_()
    assert tops[0] is tops[2]


def test_smooth_l1_is_square_near_zero_and_linear_beyond(device):
    lines = [feed(name, 2, 2) for name in ("a", "b", "inside", "outside")]
    loss = layer("SmoothL1Loss", "y", "a b inside outside", settings="smooth_l1_loss_param { sigma: 2 }")
    tops = net_of(*lines, loss, device=device).forward(
        a=[[0.125, 3], [-1, 9]], b=[[0, 1], [0, 0]], inside=[[1, 1], [2, 0]], outside=[[8, 1], [0.5, 1]]
    )
    assert tops["y"].item() == (8 * 0.25**2 / 2 + (2 - 0.125) + 0.5 * (2 - 0.125)) / 2


@pytest.mark.parametrize(
    ("kind", "bottoms", "block", "message"),
    [
        ("Permute", "x", "permute_param { order: 1 order: 1 }", "names an axis twice"),
        ("Permute", "x", "permute_param { order: 4 }", "order 4 is out of range"),
        ("PriorBox", "x x", "prior_box_param { min_size: 9 max_size: 8 }", "above its min_size"),
        ("PriorBox", "x x", "prior_box_param { min_size: 9 step_h: 8 }", "both step_h and step_w"),
        ("PriorBox", "x x", "prior_box_param { min_size: inf }", "min_size must be a finite number"),
        ("PriorBox", "x x", "prior_box_param { min_size: 9 aspect_ratio: inf }", "aspect_ratio must be a finite"),
        ("Proposal", "x x x", "proposal_param { scale: 8 ratio: inf }", "ratio must be a finite number"),
        ("ROIPooling", "x x", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }", "needs rows of"),
        ("DetectionOutput", "x x x", "detection_output_param { num_classes: 2 }", "2 priors and 2 classes need 8"),
    ],
)
def test_a_mistake_is_refused_with_its_place(kind, bottoms, block, message):
    with pytest.raises(CaffeError, match=f'net.prototxt:2: layer "y": .*{message}'):
        net_of(feed("x", 1, 2, 2, 4), layer(kind, "y", bottoms, settings=block))


def test_a_region_in_an_image_that_is_not_there_is_refused(device):
    block, region = "roi_pooling_param { pooled_h: 1 pooled_w: 1 }", torch.tensor([[1, 0, 0, 1, 1]])
    net, inputs = pooling("ROIPooling", block, torch.ones(1, 1, 2, 2), region, device)
    with pytest.raises(CaffeError, match="a region's image 1 is out of range"):
        net.forward(**inputs)
