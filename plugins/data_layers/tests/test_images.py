"""The data layers' decoder, and that of `caffe run`, which must give a net the pixels that it was trained on."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from caffe_cli.images import read_image
from caffe_core import FileError
from caffe_data_layers.common import images, threads

NOISE = np.random.default_rng(0).integers(256, size=(12, 17, 3), dtype=np.uint8)
FORMS = "RGB.JPG L.jpg CMYK.jpg RGB.png RGBA.png P.png LA.png 1.png RGB.bmp RGB.tif 16.png 16.pgm 16.tif"
SIDEWAYS = "RGB.sideways.jpg RGB.sideways.png RGB.sideways.tif"


def saved(name):
    mode, exif = name.partition(".")[0], Image.Exif()
    if "sideways" in name:
        exif[ExifTags.Base.Orientation] = 6
    image = Image.fromarray(NOISE[..., 0] * np.uint16(257)) if mode == "16" else Image.fromarray(NOISE).convert(mode)
    image.save(name, exif=exif)
    return Path(name)


@pytest.mark.parametrize("colour", [True, False])
@pytest.mark.parametrize("name", f"{FORMS} {SIDEWAYS}".split())
def test_both_decode_as_opencv_does(name, colour):
    pixels = images.decode(saved(name), colour).transpose(1, 2, 0)
    expected = np.atleast_3d(cv2.imdecode(np.fromfile(name, np.uint8), int(colour))).astype(int)
    np.testing.assert_allclose(pixels, expected, atol=2 if "CMYK" in name else 1)
    np.testing.assert_array_equal(read_image(Path(name), grey=not colour)[..., ::-1], pixels)


@pytest.mark.parametrize("channels", [1, 3])
def test_resizing_is_opencv_s(channels):
    expected = np.atleast_3d(cv2.resize(NOISE[..., :channels], (7, 20))).astype(int)
    resized = images.resize(NOISE[..., :channels].transpose(2, 0, 1).copy(), 20, 7)
    np.testing.assert_allclose(resized.transpose(1, 2, 0), expected, atol=1)


@pytest.mark.parametrize("kind", [np.int32, np.float32])
def test_both_refuse_pixels_that_have_no_range(kind):
    Image.fromarray(NOISE[..., 0].astype(kind)).save(path := Path("wide.tif"))
    with pytest.raises(FileError, match="no fixed range"):
        images.decode(path, colour=True)
    with pytest.raises(FileError, match="no fixed range"):
        read_image(path, grey=False)


@pytest.mark.parametrize("count", [0, 1, 2, 7])
def test_threads_keep_the_order_of_their_items(count, monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 3)
    assert threads.in_parallel(str, range(count)) == list("0123456"[:count])
