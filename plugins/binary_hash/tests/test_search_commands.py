import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from caffe_binary_hash import HashIndex
from caffe_cli.main import main
from caffe_core.registry.registry import default_registry
from plugins.cli.tests.conftest import unpack as unpack
from tests.building import FASHION, fashion

INDEX = "index deploy.prototxt fashion.caffemodel images --code code --scale 1/256 -o shop.index"


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FASHION, tmp_path / "shop"))
    return tmp_path / "shop"


@pytest.fixture
def caffe(capsys):
    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


def answers(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


@pytest.mark.parametrize("pool", [0, 5])
def test_finds_what_the_nets_own_blobs_say(caffe, pool, device):
    caffe(f"{INDEX} --features features --device {device}")
    files, net = HashIndex.load("shop.index").names, fashion()
    net.forward(data=np.stack([np.asarray(Image.open(file)) for file in files])[:, None] / 256)
    codes, features = net.blobs["code"].data.numpy() > 0.5, net.blobs["features"].data.numpy()

    found = answers(caffe(f"search shop.index images -k 3 --pool {pool} --json --device {device}"))

    assert [answer["query"] for answer in found] == sorted(map(str, Path("images").iterdir()))
    for answer in found:
        query = files.index(answer["query"])
        best = sorted(((code != codes[query]).sum(), row) for row, code in enumerate(codes))
        if pool:
            best = sorted((np.linalg.norm(features[row] - features[query]), row) for _, row in best[:pool])
        assert [each["image"] for each in answer["nearest"]] == [files[row] for _, row in best[:3]]
        assert [each["distance"] for each in answer["nearest"]] == pytest.approx([d for d, _ in best[:3]], abs=1e-3)


@pytest.fixture
def labelled(caffe):
    """One picture under the labels a, b, a in the index's order, and a query of each label."""
    shutil.move("images", "originals")
    for name in ("images/1/a/x.png", "images/2/a/x.png", "images/3/b/x y.png", "queries/a/q.png", "queries/b/q.png"):
        Path(name).parent.mkdir(parents=True)
        shutil.copy("originals/test_00.png", name)
    assert "every image has the same code" in caffe(INDEX).err
    Path("images/list.txt").write_text("1/a/x.png 7\n\n3/b/x y.png 3\n2/a/x.png\t7\n", encoding="utf-8-sig")
    Path("queries/list.txt").write_text("queries/a/q.png 7\r\nqueries/b/q.png 3\r\n", encoding="utf-8")


@pytest.mark.usefixtures("labelled")
@pytest.mark.parametrize("labels", ["--folder-labels", "--labels images/list.txt --labels queries/list.txt"])
def test_labels_give_the_scores_worked_out_by_hand(caffe, labels):
    (scores,) = answers(caffe(f"search shop.index queries {labels} --json --quiet"))
    assert scores == pytest.approx({"queries": 2, "k": 3, "precision": 3 / 6, "mAP": ((1 + 2 / 3) / 2 + 1 / 2) / 2})


@pytest.mark.usefixtures("labelled")
def test_the_table_and_the_sheet_mark_a_wrong_match(caffe):
    printed = caffe("search shop.index queries/a -k 2 --folder-labels --sheet sheet.png")

    assert printed.out.splitlines() == [
        "Query            Rank  Distance  Image               Label",
        "queries/a/q.png     1         0  images/1/a/x.png    a",
        "                    2         0  images/3/b/x y.png  b, not a",
        "Over 1 query, precision at 2 is 50.00 %, mAP at 2 is 100.00 %",
    ]
    with Image.open("sheet.png") as sheet:
        red, green, _ = np.asarray(sheet).astype(int).T
    columns = (red - green > 100).any(1).nonzero()[0]
    assert columns.min() > 2 * len(red) / 3


@pytest.mark.usefixtures("labelled")
def test_doubtful_labels_are_pointed_out(caffe):
    assert "found themselves" in caffe("search shop.index images --folder-labels").err
    assert "q.png: --labels has no line" in caffe("search shop.index queries --labels images/list.txt", 1).err
    assert "labels.txt:1: expected an image and" in caffe("search shop.index queries --labels labels.txt", 1).err
    Path("more.txt").write_text("queries/a/q.png 3")
    lists = "--labels images/list.txt --labels queries/list.txt --labels more.txt"
    assert (
        'q.png: --labels gives this image several labels: "3", "7"'
        in caffe(f"search shop.index queries {lists}", 1).err
    )


def test_equal_distances_do_not_favour_the_first_folder(caffe):
    for folder, number in itertools.product("ab", range(20)):
        Path("images", folder).mkdir(exist_ok=True)
        shutil.copy("images/test_06.png", f"images/{folder}/{number}.png")
    caffe(INDEX)
    (answer,) = answers(caffe("search shop.index images/test_06.png --json"))
    assert {"a", "b"} <= {Path(match["image"]).parent.name for match in answer["nearest"]}


def nearest_to_a_coat(caffe, index, folder=".", options=""):
    (answer,) = answers(caffe(f"search {index} {folder}/images/test_06.png -k 1 --json {options}"))
    return answer["nearest"][0]["image"], answer["nearest"][0]["distance"]


def test_an_index_may_move_with_its_files_or_alone(caffe, shop, monkeypatch):
    caffe(INDEX)
    monkeypatch.chdir(shop.parent)
    shutil.copy("shop/shop.index", "alone.index")
    assert nearest_to_a_coat(caffe, "alone.index", "shop") == ("shop/images/test_06.png", 0)
    shop.rename("moved")
    assert nearest_to_a_coat(caffe, "moved/shop.index", "moved") == ("moved/images/test_06.png", 0)


def test_the_mean_file_is_remembered_and_a_changed_one_refused(caffe):
    np.save("mean.npy", np.full((1, 28, 28), 90.0))
    caffe(f"{INDEX} --mean mean.npy")
    assert nearest_to_a_coat(caffe, "shop.index") == ("images/test_06.png", 0)
    shutil.move("mean.npy", "old.npy")
    assert "mean.npy: the index needs this file; if it has moved" in caffe("search shop.index images", 1).err
    np.save("mean.npy", np.zeros((1, 28, 28)))
    assert "not the file that the index was made with" in caffe("search shop.index images", 1).err
    assert nearest_to_a_coat(caffe, "shop.index", options="--mean old.npy") == ("images/test_06.png", 0)


def test_a_packaged_model_brings_its_preprocessing_and_is_found_wherever_it_is_installed(caffe, unpack, monkeypatch):
    np.save("mean.npy", np.full((1, 28, 28), 90.0))
    caffe("bundle deploy.prototxt fashion.caffemodel --name shop --scale 1/256 --mean mean.npy --output wheels")
    unpack(*Path("wheels").iterdir())
    caffe("index shop images --code code --features features -o named.index")
    caffe(f"{INDEX} --features features --mean mean.npy")
    expected = answers(caffe("search shop.index images --json"))
    assert answers(caffe("search named.index images --json")) == expected

    monkeypatch.syspath_prepend(Path("../site").rename("../elsewhere").resolve())
    del sys.modules["caffe_model_shop"]
    default_registry.cache_clear()
    assert answers(caffe("search named.index images --json")) == expected


def test_a_recipe_without_a_model_s_name_is_read(caffe):
    caffe(INDEX)
    index = HashIndex.load("shop.index")
    del index.metadata["caffe index"]["model"]
    index.save("shop.index")
    assert nearest_to_a_coat(caffe, "shop.index") == ("images/test_06.png", 0)


def test_int8_is_calibrated_on_the_images(caffe):
    assert "Calibrated int8" in caffe(f"{INDEX} --precision int8").err
    assert nearest_to_a_coat(caffe, "shop.index", options="--precision int8")[0] == "images/test_06.png"


def test_a_bad_image_is_reported_and_the_rest_are_indexed(caffe):
    Path("images/broken.jpg").write_bytes(b"not a picture")
    np.save("rows.npy", np.stack([np.zeros((1, 28, 28)), np.full((1, 28, 28), np.nan)]))
    printed = caffe(f"{INDEX} rows.npy images/test_00.png", 1)

    assert "images/broken.jpg: not an image" in printed.err
    assert 'rows.npy[1]: blob "code" holds a NaN' in printed.err
    assert sorted(HashIndex.load("shop.index").names)[7:] == ["images/test_18.png", "rows.npy[0]"]
    caffe("search shop.index rows.npy --sheet sheet.jpg", 1)
    assert Path("sheet.jpg").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{INDEX} --code cod", 'did you mean "code"?'),
        (f"{INDEX} -o fashion.caffemodel", "this is one of the inputs"),
        (f"{INDEX} -o nowhere/shop.index", "a folder that exists"),
        (f"{INDEX} --resize none --crop 99", "nothing was saved"),
        ("search shop.index images/test_00.png --sheet images/test_01.png", "this is one of the inputs"),
        ("search shop.index images --sheet sheet.txt", "must end in one of .png"),
        ("search shop.index images --pool 50", "made without --features"),
        ("search shop.index images --mean labels.txt", "made without one"),
        ("search shop.index images --weights labels.txt", "not the file that the index was made with"),
        ("search shop.index images --folder-labels --labels labels.txt", "not both"),
        ("search fashion.caffemodel images", "fashion.caffemodel: this is not a hash index"),
        ("search missing.index images", "missing.index: cannot read the index"),
        ("search bare.index images", "bare.index: this index names no model"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(caffe, shop, line, message):
    def files():
        return {path: path.read_bytes() for path in shop.rglob("*") if path.is_file()}

    caffe(INDEX)
    HashIndex(48).save("bare.index")
    before = files()
    assert message in caffe(line, 1).err
    assert files() == before


def test_listing_the_commands_does_not_import_torch():
    modules = "import caffe_binary_hash.commands.index, caffe_binary_hash.commands.search"
    script = f"{modules}, sys; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
