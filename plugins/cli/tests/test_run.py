import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from caffe_core import write_binaryproto
from plugins.cli.tests.helpers import model_of
from tests.building import FASHION, feed, layer

MODEL = (FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel")
BOOT = FASHION / "images/test_00.png"
SCALE = ("--scale", "1/256")
# What BVLC Caffe gives for the example images.
BEST = [(9, 0.9944), (2, 0.9894), (1, 0.9974), (4, 0.9749), (5, 0.9933), (7, 0.9964), (3, 0.9948), (8, 0.9963)]


def best(done):
    return [
        (top["class"], round(top["score"], 4)) for line in done.out.splitlines() for top in json.loads(line)["top"][:1]
    ]


def fed_to_the_net(caffe, image, shape, *options):
    done = caffe("run", *model_of(feed("x", 1, *shape)), image, "--save", "x.npy", *options)
    assert done.status == 0, done.err
    return np.load("x.npy")[0]


@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_folder_gets_caffe_s_answers(caffe, batch_size, device):
    done = caffe("run", *MODEL, FASHION / "images", *SCALE, "--json", "--batch-size", batch_size, "--device", device)
    assert (done.status, best(done)) == (0, BEST)
    assert "grey pixels from 0 to 255, resized to 28x28, no mean, times 0.00390625" in done.err


def test_the_table_has_labels_however_their_file_was_saved(caffe):
    Path("labels").write_bytes(
        b"\xef\xbb\xbf" + (FASHION / "labels.txt").read_bytes().replace(b"\n", b" \r\n") + b"\r\n"
    )
    lines = caffe("run", *MODEL, BOOT, *SCALE, "--labels", "labels", "--top", 2).out.splitlines()
    assert lines[1].split() == [str(BOOT), "prob", "0.9944", "Ankle", "boot"]
    assert len(lines) == 3


def test_labels_of_another_model_are_refused(caffe):
    Path("labels").write_text("cat\ndog\n")
    done = caffe("run", *MODEL, BOOT, "--labels", "labels")
    assert (done.status, done.err) == (1, 'error: labels: there are 2 labels, but "prob" has shape (1, 10)\n')


def test_an_unreadable_image_is_named_and_the_others_are_kept(caffe):
    shutil.copytree(FASHION / "images", "photos")
    Path("photos/test_01.png").write_bytes(BOOT.read_bytes()[:100])
    Path("photos/test_02.png").write_text("<html>")
    Path("photos/._test_00.png").write_text("left by macOS")
    done = caffe("run", *MODEL, "photos", "gone.JPG", *SCALE, "--json", "--save", "prob.npy")
    assert (done.status, best(done)) == (1, [BEST[0], *BEST[3:]])
    errors = [line.split(": ")[1] for line in done.err.splitlines() if line.startswith("error")]
    assert errors == ["photos/test_01.png", "photos/test_02.png", "gone.JPG"]
    assert np.load("prob.npy").argmax(1).tolist() == [9, 4, 5, 7, 3, 8]
    assert Path("prob.rows.txt").read_text().split()[:2] == ["photos/test_00.png", "photos/test_06.png"]


def test_links_to_folders_are_followed_but_not_in_circles(caffe):
    Path("photos").mkdir()
    Path("photos/linked").symlink_to(FASHION / "images")
    Path("photos/again").symlink_to(".")
    shutil.copy(BOOT, "photos/z.png")
    assert best(caffe("run", *MODEL, "photos", *SCALE, "--json")) == [*BEST, BEST[0]]


def test_a_file_s_name_stays_text_and_on_one_line(caffe):
    shutil.copy(BOOT, name := "[red]\033[0m\n.png")
    assert caffe("run", *MODEL, name).out.splitlines()[1].startswith(r"[red]\x1b[0m\n.png ")
    assert json.loads(caffe("run", *MODEL, name, "--json", "--save", "prob.npy").out)["input"] == name
    assert Path("prob.rows.txt").read_text() == "[red]\\x1b[0m\\n.png\n"


def sideways(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return image.rotate(90), {"exif": exif}


FORMS = {
    "rgb.BMP": lambda image: (image.convert("RGB"), {}),
    "palette.png": lambda image: (image.convert("P"), {"transparency": bytes(range(256))}),
    "alpha.png": lambda image: (image.convert("LA"), {}),
    "deep.png": lambda image: (Image.fromarray(np.asarray(image).astype(np.uint16) * 257), {}),
    "deep.pgm": lambda image: (Image.fromarray(np.asarray(image).astype(np.uint16) * 257), {}),
    "cmyk.tif": lambda image: (image.convert("CMYK"), {}),
    "rotated.png": sideways,
}


@pytest.mark.parametrize("name", FORMS)
def test_any_form_of_an_image_gives_the_same_result(caffe, name):
    with Image.open(BOOT) as original:
        image, options = FORMS[name](original)
    Path("folder").mkdir()
    image.save(f"folder/{name}", **options)
    assert best(caffe("run", *MODEL, "folder", *SCALE, "--json")) == BEST[:1]


@pytest.fixture
def photo(caffe):
    """40 by 60, and returned as Caffe would read it."""
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)).save("photo.png")
    return cv2.imread("photo.png")


def test_by_default_an_image_is_read_and_resized_as_caffe_does(caffe, photo):
    expected = cv2.resize(photo, (25, 16)).transpose(2, 0, 1)
    np.testing.assert_allclose(fed_to_the_net(caffe, "photo.png", (3, 16, 25)), expected, atol=1)


def test_the_shorter_side_is_resized_and_the_centre_kept(caffe, photo):
    expected = cv2.resize(photo, (30, 20))[2:18, 7:23].transpose(2, 0, 1)
    np.testing.assert_allclose(fed_to_the_net(caffe, "photo.png", (3, 16, 16), "--resize", 20), expected, atol=1)


def test_the_mean_is_in_the_net_s_channel_order_and_comes_before_the_scale(caffe, photo):
    options = ("--resize", "none", "--channel-order", "RGB", "--mean", "1, 2.5,3e+00", "--scale", "0.5")
    expected = ((photo[..., ::-1] - [1, 2.5, 3]) / 2).transpose(2, 0, 1)
    np.testing.assert_array_equal(fed_to_the_net(caffe, "photo.png", (3, 8, 8), *options), expected)


@pytest.mark.parametrize("name", ["mean.binaryproto", "mean.npy"])
def test_a_mean_image_sets_the_size_before_the_crop(caffe, photo, name):
    mean = np.random.default_rng(1).random((1, 3, 40, 60), np.float32)
    (np.save if name.endswith("npy") else write_binaryproto)(name, mean)
    expected = (photo.transpose(2, 0, 1) - mean[0])[:, 5:35, 15:45]
    np.testing.assert_array_equal(fed_to_the_net(caffe, "photo.png", (3, 30, 30), "--mean", name), expected)


def test_arrays_are_fed_as_they_are_and_any_blob_can_be_saved(caffe):
    np.save("images.npy", np.stack([cv2.imread(str(path), 0)[None] / 256 for path in sorted(BOOT.parent.iterdir())]))
    assert best(caffe("run", *MODEL, "images.npy", "--json")) == BEST
    assert caffe("run", *MODEL, "images.npy", "--blob", "scores", "--save", "scores.npy").status == 0
    assert np.load("scores.npy").argmax(1).tolist() == [index for index, _ in BEST]


def test_a_further_input_is_fed_by_name(caffe):
    model = model_of(feed("a", 1, 2), feed("b", 1, 2), layer("Eltwise", "y", "a b"))
    np.save("a.npy", [1, 2])
    np.save("b.npy", [[10, 0]])
    assert best(caffe("run", *model, "a.npy", "--feed", "b=b.npy", "--json")) == [(0, 11)]
    assert "--feed NAME=FILE" in caffe("run", *model, "a.npy").err


@pytest.mark.parametrize(
    ("kind", "block"),
    [
        ("Reshape", "reshape_param { shape { dim: 1 dim: -1 } }"),
        ("BatchNorm", "batch_norm_param { use_global_stats: false }"),
    ],
)
def test_a_net_that_mixes_its_batch_gets_one_image_at_a_time(caffe, kind, block):
    model, images = (
        model_of(feed("x", 1, 1, 28, 28), layer(kind, "y", "x", settings=block)),
        sorted(BOOT.parent.iterdir()),
    )
    together = caffe("run", *model, *images[:2], "--json").out
    assert together == "".join(caffe("run", *model, image, "--json").out for image in images[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--scale", "1/0"), "--scale takes numbers"),
        (("--mean", "1,2"), "--mean needs one value"),
        (("--resize", "big"), "--resize takes HEIGHTxWIDTH"),
        (("--crop", "30"), "too small for 30x30"),
        (("--blob", "featurs"), 'did you mean "features"'),
        (("--device", "gpu"), 'device must be "cpu"'),
        (("--save", "nowhere/prob.npy"), "cannot write"),
    ],
)
def test_a_bad_option_is_explained(caffe, options, message):
    done = caffe("run", *MODEL, BOOT, *options)
    assert done.status == 1
    assert message in done.err


def test_an_input_is_never_overwritten(caffe):
    np.save("x.npy", np.ones((1, 1, 28, 28)))
    assert "one of the inputs" in caffe("run", *MODEL, "x.npy", "--save", "x.npy").err
    assert np.load("x.npy").shape == (1, 1, 28, 28)


def test_int8_is_calibrated_on_the_inputs_and_reports_its_error(caffe):
    done = caffe("run", *MODEL, FASHION / "images", *SCALE, "--json", "--precision", "int8")
    assert [index for index, _ in best(done)] == [index for index, _ in BEST]
    assert re.search(r'differs from fp32 by 0\.\d% in "prob"', done.err)
