import os
import resource
import signal
import struct
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from caffe_core import CaffeError, FileError, Net, WeightsError, read_binaryproto, read_weights, write_binaryproto
from tests.building import FASHION, definition, fashion, feed, layer, net_of, randomised

DENSE = (
    feed("x", 1, 2),
    layer("InnerProduct", "fc", "x", settings="inner_product_param { num_output: 1 bias_term: false }"),
)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    """A length-delimited field, by hand."""
    return varint(number << 3 | 2) + varint(len(payload)) + payload


SHAPE = field(7, field(1, bytes([1, 2])))
BLOB = SHAPE + field(5, struct.pack("<2f", 1.5, -2))
CURRENT = field(100, field(1, b"fc") + field(7, BLOB))
VARIANTS = {
    "v0": field(2, field(1, field(1, b"fc") + field(50, BLOB))),
    "floats_not_packed": field(100, field(1, b"fc") + field(7, SHAPE + struct.pack("<BfBf", 45, 1.5, 45, -2))),
    "nvcaffe_half": field(
        100, field(1, b"fc") + field(7, SHAPE + b"\x50\x02" + field(12, struct.pack("<2e", 1.5, -2)))
    ),
    "mycaffe": CURRENT
    + bytes(256)
    + b"mycaffe.ai"
    + b"1.0".ljust(32, b"\0")
    + struct.pack("<q", len(CURRENT) + 256)
    + b"mycaffe.ai",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_reads_the_files_of_other_ages_and_forks(variant, tmp_path):
    (tmp_path / "weights").write_bytes(VARIANTS[variant])
    assert Net(definition(*DENSE), tmp_path / "weights").params["fc"][0].data.tolist() == [[1.5, -2]]


MANY = np.arange(9000, dtype="<f4")
RUNS = {
    "one_run": field(5, MANY.tobytes()),
    "two_runs": field(5, MANY[:5000].tobytes()) + field(5, MANY[5000:].tobytes()),
    "then_one_by_one": field(5, MANY[:-1].tobytes()) + struct.pack("<Bf", 45, MANY[-1]),
    "after_many_small_fields": b"\x78\x01" * 500 + field(5, MANY.tobytes()),
    "doubles_count_first": field(5, bytes(MANY.nbytes)) + field(8, MANY.astype("<f8").tobytes()),
}
LAYERS = {
    "v0": lambda name, blobs: field(2, field(1, field(1, name) + b"".join(field(50, blob) for blob in blobs))),
    "v1": lambda name, blobs: field(2, b"\x28\x0e" + b"".join(field(6, blob) for blob in blobs) + field(4, name)),
    "current": lambda name, blobs: field(100, field(1, name) + b"".join(field(7, blob) for blob in blobs)),
}


@pytest.mark.parametrize("age", LAYERS)
@pytest.mark.parametrize("runs", RUNS)
def test_large_and_small_blobs_keep_their_order_however_they_are_packed(runs, age, tmp_path):
    large, one = RUNS[runs] + field(7, field(1, varint(9000))), LAYERS[age]
    contents = one(b"a", [BLOB, large, BLOB]) + one(b"none", []) + one(b"b", [large]) + one(b"c", [BLOB])
    (path := tmp_path / "weights").write_bytes(contents)
    found = [(each.name, [blob.array().tolist() for blob in each.blobs]) for each in read_weights(path)]
    small, many = [[1.5, -2]], MANY.tolist()
    assert found == [("a", [small, many, small]), ("b", [many]), ("c", [small])]
    path.write_bytes(contents[:30_000])
    with pytest.raises(FileError, match="truncated"):
        read_weights(path)


def test_writes_the_bytes_that_caffe_s_schema_calls_for(tmp_path):
    net = net_of(*DENSE)
    net.params["fc"][0].data = [[1.5, -2]]
    net.save_weights(tmp_path / "weights")
    blob = field(5, struct.pack("<2f", 1.5, -2)) + SHAPE
    assert (
        (tmp_path / "weights")
        .read_bytes()
        .endswith(field(100, field(1, b"fc") + field(2, b"InnerProduct") + field(7, blob)))
    )


@pytest.mark.parametrize("name", ["weights.caffemodel", "weights.h5"])
def test_saved_weights_load_again(name, device, tmp_path):
    tied = 'param { name: "w" share_mode: PERMISSIVE } inner_product_param { num_output: %d }'
    lines = (
        feed("x", 1, 2),
        layer("InnerProduct", "a", "x", settings=tied % 3),
        layer("InnerProduct", "a/é", "a", settings=tied % 2),
        layer("PReLU", "slope", "a/é", settings="prelu_param { channel_shared: true }"),
    )
    saved = randomised(net_of(*lines, device=device))
    saved.save_weights(tmp_path / name, diffs=True)
    loaded = Net(definition(*lines), tmp_path / name, device=device)
    for ours, theirs in zip(loaded.weights.values(), saved.weights.values(), strict=True):
        assert torch.equal(ours.data, theirs.data)


def test_load_weights_reports_what_it_did():
    convolution = "convolution_param { num_output: 16 kernel_size: 3 bias_term: false }"
    net = net_of(
        feed("x", 1, 1, 8, 8),
        *(layer("Convolution", name, "x", settings=convolution) for name in ("conv1", "new", "fine")),
    )
    report = net.load_weights(FASHION / "fashion.caffemodel", skip=["fine"])
    assert (report.loaded, report.unset) == (("conv1",), ("new", "fine"))
    assert {"fine", "logits"} < set(report.skipped)
    assert torch.equal(net.params["conv1"][0].data, fashion().params["conv1"][0].data)


def test_every_misfit_is_listed_and_nothing_is_loaded():
    convolution = "convolution_param { num_output: 16 kernel_size: 3 bias_term: false }"
    net = net_of(
        feed("x", 1, 1, 8, 8),
        *(layer("Convolution", name, "x", settings=convolution) for name in ("conv1", "fine", "wide")),
    )
    with pytest.raises(WeightsError) as refusal:
        net.load_weights(FASHION / "fashion.caffemodel")
    assert [problem.place.layer for problem in refusal.value.problems] == ["fine", "wide"]
    assert not net.params["conv1"][0].data.any()


@pytest.mark.parametrize("name", ["weights.caffemodel", "weights.h5"])
def test_a_save_that_runs_out_of_room_leaves_the_old_file_whole(name, tmp_path):
    net, path = fashion(), tmp_path / name
    path.write_bytes(b"earlier")
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(FileError, match=f"{name}: cannot write"):
            net.save_weights(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [(name, b"earlier")]


def test_a_save_that_is_killed_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "file").write_bytes(b"earlier")
    code = """
import caffe_core, signal
with caffe_core.replacing("file") as temporary:
    temporary.write_bytes(b"half")
    signal.raise_signal(signal.SIGKILL)"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"earlier"


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_a_save_replaces_nothing_but_a_file(make, tmp_path):
    make(path := tmp_path / "weights")
    with pytest.raises(FileError, match="weights: cannot write the file: this names a folder, a device or a pipe"):
        net_of(*DENSE).save_weights(path)
    assert not path.is_file()


@pytest.mark.parametrize("name", ["weights.caffemodel", "weights.h5"])
def test_damaged_weights_load_or_raise_a_caffe_error(name, tmp_path):
    net, path = randomised(net_of(*DENSE)), tmp_path / name
    net.save_weights(path)
    whole, refusals = path.read_bytes(), []

    @settings(max_examples=200)
    @given(st.integers(0, len(whole) - 1), st.binary(min_size=1, max_size=3), st.booleans())
    def check(position, junk, cut):
        path.write_bytes(whole[:position] + (b"" if cut else junk + whole[position + len(junk) :]))
        try:
            net.load_weights(path)
        except CaffeError as error:
            refusals.append(str(error))

    check()
    assert len(refusals) > 50
    assert all(name in refusal for refusal in refusals)


def test_a_mean_image_goes_out_and_in(tmp_path):
    mean = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
    write_binaryproto(tmp_path / "mean.binaryproto", mean)
    np.testing.assert_array_equal(read_binaryproto(tmp_path / "mean.binaryproto"), mean, strict=True)
    with pytest.raises(FileError, match="not a binaryproto"):
        read_binaryproto(FASHION / "deploy.prototxt")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loading_peaks_under_three_times_the_file(tmp_path):
    lines = (feed("x", 1, 4096), layer("InnerProduct", "fc", "x", settings="inner_product_param { num_output: 4096 }"))
    (tmp_path / "net.prototxt").write_text("\n".join(lines))
    net_of(*lines).save_weights(tmp_path / "weights")
    code = """
import re, torch
from caffe_core import Net
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
before = peak()
Net("net.prototxt", "weights").forward()
print(peak() - before)"""
    used = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout
    assert int(used) < 3 * (tmp_path / "weights").stat().st_size + (32 << 20)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_weights_beyond_the_memory_are_refused_with_their_layer(tmp_path):
    lines = (
        feed("x", 1, 2**15),
        layer("InnerProduct", "fc", "x", settings="inner_product_param { num_output: 32768 }"),
    )
    (tmp_path / "net.prototxt").write_text("\n".join(lines))
    code = """
import resource
from caffe_core import Net
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
Net("net.prototxt")"""
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert 'DeviceError: net.prototxt:2: layer "fc": cpu has no memory left for weights of shape' in printed.stderr
