import pytest

from caffe_core import Blob, BlobCollection, ShapeError
from tests.building import fashion


def contents(collection):
    return {name: blob.data.tolist() for name, blob in collection.items()}


@pytest.fixture
def blobs():
    return BlobCollection({"conv": [1, 2], "conv/bn": [[3]], "fc": [4]})


def test_keeps_order_and_takes_names_or_positions(blobs):
    blobs["last"] = Blob([5])
    del blobs[1]
    assert list(blobs) == ["conv", "fc", "last"]
    assert blobs[-1] is blobs["last"]
    assert list(fashion().blobs.related("conv")) == ["conv1", "conv3"]


def test_a_new_collection_shares_and_a_clone_does_not(blobs):
    blobs.diffs.fill(7)
    shared, cloned = BlobCollection(blobs), blobs.clone()
    blobs.fill(0)
    assert (shared["fc"].data.item(), cloned["fc"].data.item(), cloned["fc"].diff.item()) == (0, 4, 7)


def test_arithmetic(blobs):
    assert contents((blobs + blobs * 3 - blobs) / 2) == {"conv": [1.5, 3], "conv/bn": [[4.5]], "fc": [6]}
    blobs.diffs += blobs
    blobs.diffs += blobs
    blobs -= blobs.diffs
    assert blobs.ranges() == {"conv": (-2, -1), "conv/bn": (-3, -3), "fc": (-4, -4)}


def test_a_mismatch_changes_nothing(blobs):
    with pytest.raises(ShapeError, match=r'blob "fc" has shape \(1,\), but its partner has \(2,\)'):
        blobs.copy_from(BlobCollection({"a": [0, 0], "b": [[0]], "c": [0, 0]}))
    assert blobs[0].data.tolist() == [1, 2]


def test_reshaping_keeps_values_where_the_size_stays(blobs):
    assert contents(blobs.reshaped((2, 1))) == {"conv": [[1], [2]], "conv/bn": [[0], [0]], "fc": [[0], [0]]}
    assert contents(blobs.reshaped((1,)).reshaped(blobs)) == {"conv": [0, 0], "conv/bn": [[3]], "fc": [4]}


@pytest.mark.parametrize("name", ["blobs", "blobs.h5"])
def test_saves_and_loads_with_diffs(blobs, name, tmp_path):
    blobs.diffs = blobs * 2
    blobs.save(tmp_path / name, diffs=True)
    loaded = BlobCollection.load(tmp_path / name)
    assert (contents(loaded), contents(loaded.diffs)) == (contents(blobs), contents(blobs * 2))
    assert list(loaded) == list(blobs)


def test_a_net_s_weights_can_be_averaged(device):
    net = fashion(device=device)
    before = net.params["scores"][0].data.clone()
    net.weight_collection.copy_from((net.weight_collection + fashion().weight_collection * 3) / 2)
    assert net.params["scores"][0].data.allclose(2 * before)
