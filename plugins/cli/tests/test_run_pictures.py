"""Detections, boxes and masks, and several processes."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from plugins.cli.tests.helpers import model_of
from tests.building import FASHION, feed, layer

GREY = (200, 200, 200)
# One prior over the middle half of the input, whose score for class 1 is the image's mean over 255.
DETECTOR = (
    feed("x", 1, 1, 8, 8),
    layer("Pooling", "mean", "x", settings="pooling_param { pool: AVE global_pooling: true }"),
    layer("Power", "score", "mean", settings="power_param { scale: 0.004 }"),
    layer("Concat", "scores", "score score"),
    layer("DummyData", "offsets", settings="dummy_data_param { shape { dim: [1, 4] } }"),
    layer("PriorBox", "priors", "mean x", settings="prior_box_param { min_size: 4 }"),
    layer(
        "DetectionOutput",
        "found",
        "offsets scores priors",
        settings="detection_output_param { num_classes: 2 confidence_threshold: 0.1 }",
    ),
)


@pytest.fixture
def detector(caffe):
    Path("photos/night").mkdir(parents=True)
    Image.new("RGB", (200, 100), GREY).save("photos/a.png")
    Image.new("RGB", (200, 100)).save("photos/night/a.bmp")
    return model_of(*DETECTOR)


@pytest.mark.parametrize("labels", ["[red]cat\n", "nothing\n[red]cat\n"])
def test_detections_are_listed_in_the_picture_s_pixels(caffe, detector, labels):
    Path("labels").write_text(labels)
    lines = [
        " ".join(line.split()) for line in caffe("run", *detector, "photos", "--labels", "labels").out.splitlines()
    ]
    assert lines[1:] == [
        "photos/a.png found 0.8000 [red]cat at (50, 25) to (150, 75)",
        "photos/night/a.bmp found nothing found; see --min-score",
    ]


def test_labels_must_fit_a_detector_s_classes(caffe, detector):
    Path("labels").write_text("a\n" * 7)
    assert '7 labels, but "found" has 2 classes' in caffe("run", *detector, "photos", "--labels", "labels").err


@pytest.mark.parametrize(
    ("arguments", "boxes"),
    [
        (("photos/a.png", "--resize", 8), [[75, 25, 125, 75]]),
        (("photos/a.png", "--min-score", 0.9), []),
        (("x.npy",), [[0.25, 0.25, 0.75, 0.75]]),
    ],
)
def test_boxes_follow_the_crop_and_the_least_score(caffe, detector, arguments, boxes):
    np.save("x.npy", np.full((1, 1, 8, 8), 200))
    assert [
        each["box"] for each in json.loads(caffe("run", *detector, *arguments, "--json").out)["detections"]
    ] == boxes


def test_detections_are_saved_as_rows(caffe, detector):
    assert caffe("run", *detector, "photos/night", "photos", "--save", "found.npy").status == 0
    np.testing.assert_allclose(np.load("found.npy"), [[0, 1, 0.8, 0.25, 0.25, 0.75, 0.75]], atol=1e-6)
    assert Path("found.rows.txt").read_text() == "photos/a.png\n"


def painted(path):
    with Image.open(path) as picture:
        pixels = np.asarray(picture)
    return pixels.min(2) != pixels.max(2)


def test_boxes_are_drawn_on_copies_of_the_images(caffe, detector):
    assert caffe("run", *detector, "photos", "--draw", "drawn").status == 0
    assert np.flatnonzero(painted("drawn/a.png")[50]).tolist() == [50, 51, 149, 150]
    assert not painted("drawn/night/a.bmp.png").any()
    assert "one of the inputs" in caffe("run", *detector, "photos", "--draw", "photos").err
    assert not painted("photos/a.png").any()


@pytest.mark.parametrize("ending", ["one channel", "scores", "classes"])
def test_a_mask_covers_what_the_net_saw_and_leaves_the_background_clear(caffe, ending):
    lines = [
        feed("x", 1, 1, 50, 50),
        layer("Power", "dark", "x", settings="power_param { scale: -1 shift: 1 }"),
        layer("Concat", "scores", "dark x"),
        layer("ArgMax", "classes", "scores", settings="argmax_param { axis: 1 }"),
    ]
    pixels = np.zeros((100, 200), np.uint8)
    pixels[60:] = 255
    Image.fromarray(pixels).save("a.png")
    Path("labels").write_text("lit\n" if ending == "one channel" else "background\nlit\n")
    model = model_of(*lines[: {"one channel": 1, "scores": 3, "classes": 4}[ending]])
    done = caffe("run", *model, "a.png", "--resize", 50, "--scale", "1/255", "--labels", "labels", "--draw", "drawn")
    assert done.status == 0, done.err
    expected = np.zeros((100, 200), bool)
    expected[60:, 50:150] = True
    np.testing.assert_array_equal(painted("drawn/a.png")[20:], expected[20:])  # the legend is above


MODEL = (FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel", FASHION / "images", "--scale", "1/256")


def test_a_classifier_has_nothing_to_draw(caffe):
    assert "--draw needs detections or a map" in caffe("run", *MODEL, "--draw", "drawn").err


@pytest.mark.parametrize("ranks", [3, 11])
def test_the_ranks_files_in_order_hold_the_rows_of_one_process(caffe, monkeypatch, ranks):
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    for rank in range(ranks):
        monkeypatch.setenv("RANK", str(rank))
        assert caffe("run", *MODEL, "--save", "prob.npy").status == 0
    parts = sorted(Path().glob("prob.rank*.npy"))
    assert len(parts) == min(ranks, 8)
    assert np.concatenate([np.load(part) for part in parts]).argmax(1).tolist() == [9, 2, 1, 4, 5, 7, 3, 8]
    names = "".join(part.with_suffix(".rows.txt").read_text() for part in parts)
    assert names.splitlines() == sorted(map(str, MODEL[2].iterdir()))
