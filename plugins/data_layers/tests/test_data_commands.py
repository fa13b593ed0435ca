from pathlib import Path

import pytest
from PIL import Image

from caffe_core import read_binaryproto
from caffe_data_layers.databases import datum, reading
from tests.building import layer, net_of


@pytest.fixture
def pictures():
    """Two of 2 by 4 pixels, each of one colour."""
    Path("photos").mkdir()
    for name, colour in (("a b.png", (10, 20, 30)), ("c.png", (50, 60, 90))):
        Image.new("RGB", (4, 2), colour).save(f"photos/{name}")
    Path("list.txt").write_text("a b.png 7\nc.png 3\n")


def records(name):
    database = reading.find_database(Path(name))
    return dict(zip(list(database.keys()), map(datum.parse, database.values()), strict=True))


@pytest.mark.parametrize(
    "flags", [[], ["-backend", "leveldb"], ["-encoded"], ["-encode_type=bmp"], ["-check_size"]], ids=str
)
def test_a_converted_list_gives_its_images_and_their_mean(caffe, pictures, flags):
    assert caffe("convert_imageset", *flags, "photos/", "list.txt", "db").status == 0
    stored = records("db")
    assert {key: each.label for key, each in stored.items()} == {b"00000000_a b.png": 7, b"00000001_c.png": 3}
    assert datum.to_array(stored[b"00000001_c.png"])[:, 1, 3].tolist() == [90, 60, 50]

    printed = caffe("compute_image_mean", "db", "mean.binaryproto").out
    assert printed.splitlines() == [f"mean_value channel [{index}]: {mean}" for index, mean in enumerate((60, 40, 30))]
    assert read_binaryproto("mean.binaryproto").tolist() == [[[[mean] * 4] * 2 for mean in (60, 40, 30)]]


def test_images_are_made_grey_and_resized(caffe, pictures):
    caffe("convert_imageset", "-gray", "-resize_height", 3, "-resize_width", 1, "photos", "list.txt", "db")
    assert datum.to_array(records("db")[b"00000000_a b.png"]).tolist() == [[[18]] * 3]  # .299 R + .587 G + .114 B


def test_a_jpeg_is_not_compressed_twice(caffe):
    Image.effect_noise((9, 9), 50).convert("RGB").save("x.jpg")
    Path("list.txt").write_text("x.jpg 0")
    caffe("convert_imageset", "-encoded", "", "list.txt", "db")
    assert records("db")[b"00000000_x.jpg"].data == Path("x.jpg").read_bytes()


def test_shuffling_keeps_each_label_with_its_image(caffe, pictures):
    Path("list.txt").write_text("a b.png 7\n" * 10 + "c.png 3\n" * 10)
    caffe("convert_imageset", "-shuffle", "--seed", 1, "photos", "list.txt", "db")
    pairs = [(each.label, each.data[0]) for each in records("db").values()]
    assert sorted(pairs, reverse=True) == [(7, 30)] * 10 + [(3, 90)] * 10 != pairs


def test_an_unreadable_image_is_named_and_left_out(caffe, pictures):
    Path("photos/a b.png").write_text("not an image")
    result = caffe("convert_imageset", "photos", "list.txt", "db")
    assert "list.txt:1:" in result.err
    assert list(records("db")) == [b"00000001_c.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photos list.txt photos", "exists already"),
        ("elsewhere list.txt db", "none of these images"),
        ("-check_size photos list.txt db", "list.txt:2: the image has shape (3, 5, 5)"),
        ("-backend sql photos list.txt db", "lmdb or leveldb"),
        ("-encode_type doc photos list.txt db", "try jpg or png"),
        ("-resize_width 3 photos list.txt db", "both"),
    ],
)
def test_a_refused_conversion_leaves_nothing(caffe, pictures, arguments, message):
    Image.new("RGB", (5, 5)).save("photos/c.png")
    result = caffe("convert_imageset", *arguments.split())
    assert (result.status, message in result.err) == (1, True)
    assert sorted(path.name for path in Path().iterdir()) == ["list.txt", "photos"]


def test_the_mean_is_not_written_over_the_database(caffe, pictures):
    caffe("convert_imageset", "photos", "list.txt", "db")
    assert "one of the inputs" in caffe("compute_image_mean", "db", "db/data.mdb").err
    assert len(records("db")) == 2


def test_features_are_stored_as_floats_under_ten_digit_keys(caffe, pictures):
    lines = [
        layer("ImageData", "data", "", "data label", 'image_data_param { source: "list.txt" root_folder: "photos/" }'),
        layer(
            "InnerProduct", "sum", "data", settings="inner_product_param { num_output: 2 weight_filler { value: 1 } }"
        ),
    ]
    Path("net.prototxt").write_text("\n".join(lines))
    net_of(*lines).save_weights("net.caffemodel")
    assert (
        caffe("extract_features", "net.caffemodel", "net.prototxt", "sum,label", "sums,labels", 3, "lmdb").status == 0
    )
    sums = {key: datum.to_array(each).tolist() for key, each in records("sums").items()}
    assert sums == {b"%010d" % row: [[[total]]] * 2 for row, total in enumerate((480, 1600, 480))}
    assert [each.float_data[0] for each in records("labels").values()] == [7, 3, 7]
