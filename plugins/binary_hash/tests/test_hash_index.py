import io
import json
import os
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from caffe_binary_hash import HashIndex, bits, hamming, index_file
from caffe_binary_hash.scoring import mean_average_precision, precision
from caffe_core import DeviceError, FileError, InputError, ParameterError


def random_codes(rows, width, seed=0, ones=0.5):
    return np.random.default_rng(seed).random((rows, width)) < ones


def brute_force(codes, queries, k):
    distances = (queries[:, None] != codes).sum(2)
    rows = distances.argsort(1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, 1).tolist(), rows.tolist()


def listed(found):
    return tuple(each.tolist() for each in found)


def assert_exact(codes, queries, k, device="cpu"):
    index = HashIndex(codes.shape[1], device=device)
    index.add(codes)
    assert listed(index.search(queries, k)) == brute_force(codes, queries, k)


@pytest.fixture
def index():
    index = HashIndex(12)
    index.add(random_codes(5, 12), np.arange(15).reshape(5, 3), ["a", "é/猫", "=1+1", "\udcff\n", ""])
    index.metadata["model"] = {"threshold": 0.5}
    return index


@pytest.fixture(params=["in groups", "row by row"])
def _either_way(request, monkeypatch):
    monkeypatch.setattr(hamming, "_MOST_PAIRS_WITHOUT_GROUPS", 0 if request.param == "in groups" else 1 << 30)
    monkeypatch.setattr(hamming, "_SMALLEST_GROUP", 2)


@pytest.mark.usefixtures("_either_way")
@settings(max_examples=150)
@given(st.integers(0, 400), st.integers(1, 200), st.integers(0, 40), st.integers(1, 450), st.sampled_from([0.02, 0.5]))
def test_search_agrees_with_brute_force(rows, width, queries, k, ones):
    assert_exact(random_codes(rows, width, 0, ones), random_codes(queries, width, 1, ones), k)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("width", [1, 7, 48, 64, 65, 256, 2100])
def test_search_is_exact_across_blocks_at_any_width(width, queries, device, monkeypatch):
    monkeypatch.setattr(hamming, "_MOST_ROWS", 256)
    monkeypatch.setattr(hamming, "_MOST_QUERIES", 32)
    monkeypatch.setattr(hamming, "_block_size", lambda codes: 8192)
    codes = random_codes(771, width)
    assert_exact(codes, np.concatenate([~codes[:1], random_codes(queries - 1, width, 1)]), 5, device)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(("queries", "k"), [(2, 301), (2, 3), (40, 3)])
def test_the_arithmetic_for_other_devices_gives_what_numpy_does(queries, k, monkeypatch):
    codes = np.concatenate([random_codes(300, 139), np.ones((1, 139), bool)])
    by_numpy = bits.pack(torch.from_numpy(codes))
    monkeypatch.setattr(bits, "numpy_serves", lambda tensor: False)

    assert torch.equal(bits.pack(torch.from_numpy(codes)), by_numpy)
    assert_exact(codes, np.concatenate([random_codes(queries, 139, 1), np.zeros((1, 139), bool)]), k)


@pytest.mark.parametrize(("queries", "k"), [(3, 1000), (30, 10)])
def test_a_search_of_many_rows_is_exact(queries, k, device):
    assert_exact(random_codes(30_001, 13), random_codes(queries, 13, 1), k, device)


def test_a_pool_is_ranked_by_features_and_a_tie_goes_to_the_lower_row(device):
    random = np.random.default_rng(0)
    codes, queries = random_codes(500, 10), random_codes(30, 10, 1)
    features, wanted = random.integers(3, size=(500, 2, 2)), random.integers(3, size=(30, 4))
    index = HashIndex(10, device=device)
    for part in np.split(np.arange(500), [0, 1, 320]):
        index.add(codes[part], features[part])

    distances, rows = listed(index.search(queries, 7, features=wanted, pool=25))

    for query, pool in enumerate(brute_force(codes, queries, 25)[1]):
        best = sorted((np.linalg.norm(features[row].ravel() - wanted[query]), row) for row in pool)[:7]
        assert rows[query] == [row for _, row in best]
        assert distances[query] == pytest.approx([distance for distance, _ in best])


def test_an_empty_index_finds_nothing(tmp_path):
    HashIndex(3).save(tmp_path / "empty")
    assert listed(HashIndex.load(tmp_path / "empty").search([[0, 1, 1]], features=[[2.0]])) == ([[]], [[]])


def test_codes_come_in_any_type_and_layout_and_are_copied():
    codes, features = random_codes(6, 9), np.zeros((6, 1), np.float32)
    index, expected = HashIndex(np.int64(9)), brute_force(np.concatenate([codes] * 4), codes, 24)
    for form in (codes.tolist(), codes[::-1].copy()[::-1], torch.tensor(codes.T.copy()).T.float(), codes):
        index.add(form, features)
    queries = codes.astype(np.uint8)
    codes[:], features[:] = False, 7

    assert listed(index.search(queries, 24)) == expected
    assert not index.search(queries, features=np.zeros(6))[0].any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda index: index.search(random_codes(1, 16)), InputError, r"12 bits.* \(rows, 12\), not \(1, 16\)"),
        (lambda index: index.search(random_codes(1, 12)[0]), InputError, r"not \(12,\)"),
        (lambda index: index.search(np.full((1, 12), 0.7)), InputError, "apply a threshold first"),
        (lambda index: index.search([["1"] * 12]), InputError, "array of numbers"),
        (lambda index: index.search(random_codes(1, 12), 0), ParameterError, "k must be a whole number"),
        (lambda index: index.search(random_codes(1, 12), pool=20), ParameterError, "ranked by features"),
        (lambda index: index.search(random_codes(1, 12), features=[[1, 2]]), InputError, "3 features a row, but 2"),
        (lambda index: index.search(random_codes(1, 12), features=[[1] * 3], pool=4), ParameterError, "pool of 4"),
        (lambda index: index.add(random_codes(1, 12), names=["x"]), InputError, "3 features a row, but 0"),
        (lambda index: index.add(random_codes(2, 12), [[1, 2, 3]]), InputError, "a row for each of 2 codes"),
        (lambda index: index.add(random_codes(1, 12), [[1, np.nan, 3]], ["x"]), InputError, "finite"),
        (lambda index: index.add(random_codes(1, 12), [[1, 2, 3]]), InputError, "needs 1 names"),
        (lambda index: HashIndex(0), ParameterError, "bits must be"),
        (lambda index: HashIndex(8, device="gpu"), DeviceError, 'not "gpu"'),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(index, call, error, message):
    with pytest.raises(error, match=message):
        call(index)
    assert len(index) == len(index.names) == index.search(random_codes(1, 12))[1].numel() == 5


def everything_in(index):
    found = index.search(random_codes(3, 12, 1), features=np.ones((3, 3))), index.search(random_codes(3, 12, 1))
    return index.bits, index.names, index.metadata, *map(listed, found)


def test_a_saved_index_is_the_same_and_can_grow(index, tmp_path, device):
    index.save(tmp_path / "index")
    loaded = HashIndex.load(tmp_path / "index", device=device)
    for each in (index, loaded):
        each.add(random_codes(1, 12, 2), [[0, 1, 0]], "late")

    assert everything_in(loaded) == everything_in(index)
    with np.load(tmp_path / "index") as arrays:
        assert np.array_equal(arrays["codes"], np.packbits(random_codes(5, 12), axis=1))


def test_no_flipped_bit_or_cut_gives_another_index(index, tmp_path):
    path = tmp_path / "index"
    index.save(path)
    whole, expected, refusals = path.read_bytes(), everything_in(index), []
    flipped = (whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole)))
    for damaged in (*flipped, *(whole[:end] for end in range(0, len(whole), 13))):
        path.write_bytes(damaged)
        try:
            assert everything_in(HashIndex.load(path)) == expected  # a date in the archive, say
        except FileError as error:
            refusals.append(str(error))
    assert set(refusals) == {f"{path}: this is not a hash index, or it is damaged or cut short"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2, "new": 1}, "format version 2, but this caffe-binary-hash reads 1"),
        ({"rows": 4}, "do not match its header"),
        ({"bits": 9}, "do not match its header"),
        ({"names": ["a"]}, "do not match its header"),
        ({"format": "other"}, "not a hash index"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(index, tmp_path, change, message):
    index.save(tmp_path / "index")
    with np.load(tmp_path / "index") as stored:
        header = json.dumps(json.loads(stored["header"].tobytes()) | change).encode()
        np.savez(tmp_path / "changed.npz", **{**stored, "header": np.frombuffer(header, np.uint8)})
    with pytest.raises(FileError, match=message):
        HashIndex.load(tmp_path / "changed.npz")


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    np.save(pickled := io.BytesIO(), np.array([Trap()]))
    with zipfile.ZipFile(tmp_path / "index", "w") as archive:
        archive.writestr("header.npy", pickled.getvalue())
    with pytest.raises(FileError, match="not a hash index"):
        HashIndex.load(tmp_path / "index")
    assert not (tmp_path / "sprung").exists()


def test_a_failed_save_leaves_the_old_index_whole(index, tmp_path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    HashIndex(3).save(tmp_path / "index")
    before = (tmp_path / "index").read_bytes()
    monkeypatch.setattr(index_file.np, "savez", fill_the_disk)
    with pytest.raises(FileError, match="No space left"):
        index.save(tmp_path / "index")
    index.metadata["set"] = {1}
    with pytest.raises(ParameterError, match="fit for JSON"):
        index.save(tmp_path / "index")

    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_scores_are_those_worked_out_by_hand():
    relevant = torch.tensor([[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 1, 1]], dtype=torch.bool)
    assert precision(relevant) == pytest.approx(5 / 12)
    assert mean_average_precision(relevant) == pytest.approx(((1 + 2 / 3) / 2 + (1 / 2 + 2 / 3 + 3 / 4) / 3) / 3)
