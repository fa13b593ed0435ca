import copy
import gc
import os
import pickle
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from caffe_core import CaffeError, FileError, write_binaryproto
from caffe_data_layers import hdf5_data
from caffe_data_layers.databases import datum, reading
from caffe_data_layers.databases.writing import new_database
from tests.building import layer, net_of

ROWS = 7
RAMP = np.arange(12, dtype=np.uint8).reshape(1, 3, 4)


def database(name="db", backend="lmdb", arrays=None):
    """Row i has label i, and by default the pixels RAMP + 20 i."""
    with new_database(Path(name), backend) as put:
        for row, array in enumerate([RAMP + 20 * row for row in range(ROWS)] if arrays is None else arrays):
            put(b"%05d" % row, datum.from_array(array, row))
    return f'data_param {{ source: "{name}" %s }}'


def image_list():
    for row in range(ROWS):
        Image.fromarray(RAMP[0] + 20 * row).save(f"{row}.png")
    Path("list.txt").write_text("".join(f"{row}.png {row}\n" for row in range(ROWS)))
    return 'image_data_param { source: "list.txt" is_color: false %s }'


def hdf5_files():
    for name, rows in (("a.h5", range(3)), ("b.h5", range(3, ROWS))):
        with h5py.File(name, "w") as file:
            file["data"], file["label"] = [RAMP + 20 * row for row in rows], list(rows)
    Path("files.txt").write_text("a.h5\nb.h5\n")
    return 'hdf5_data_param { source: "files.txt" %s }'


SOURCES = {
    "lmdb": ("Data", database),
    "leveldb": ("Data", lambda: database(backend="leveldb")),
    "images": ("ImageData", image_list),
    "hdf5": ("HDF5Data", hdf5_files),
}


def net_with(kind, settings, **options):
    return net_of(layer(kind, "source", "", "data label", settings), **options)


@pytest.fixture(params=SOURCES)
def open_net(request):
    kind, make = SOURCES[request.param]
    block = make()
    return lambda fields, **options: net_with(kind, block % fields, **options)


def labels(net, batches):
    return [int(label) for _ in range(batches) for label in net.forward()["label"]]


def source(net):
    return net.graph.nodes[0].layer


def test_batches_run_on_into_the_next_epoch_and_are_counted(open_net, device):
    net = open_net("batch_size: 4", device=device)
    assert labels(net, 1) == [0, 1, 2, 3]
    assert source(net).epochs == 0
    assert net.forward()["data"][:, 0, 0, 1].tolist() == [81, 101, 121, 1]
    assert source(net).epochs == 1
    assert source(net).label_counts == {0: 2, 1: 1, 2: 1, 3: 1, 4: 1, 5: 1, 6: 1}
    assert source(net).label_percents[0] == 25


def test_an_epoch_is_finished_by_its_last_row(open_net):
    net = open_net(f"batch_size: {ROWS}")
    net.forward()
    assert source(net).epochs == 1


def test_shuffling_serves_each_row_once_an_epoch_in_a_new_order(open_net):
    net = open_net(f"batch_size: {ROWS} shuffle: true")
    epochs = [labels(net, 1) for _ in range(5)]
    assert all(sorted(epoch) == list(range(ROWS)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) > 2
    assert net.blobs["data"].data[:, 0, 0, 0].tolist() == [20 * label for label in epochs[-1]]


@pytest.mark.parametrize("shuffle", ["false", "true"])
def test_another_net_carries_on_from_the_state(open_net, shuffle):
    first = open_net(f"batch_size: 3 shuffle: {shuffle}")
    labels(first, 4)
    torch.manual_seed(99)
    second = open_net(f"batch_size: 3 shuffle: {shuffle}")
    second.forward()
    source(second).set_state(source(first).get_state())
    assert labels(second, 6) == labels(first, 6)
    assert source(second).label_counts == source(first).label_counts


def test_a_copy_of_a_running_net_carries_on_by_itself(open_net):
    net = open_net("batch_size: 2")
    net.forward()
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert labels(twin, 2) == [2, 3, 4, 5]
    assert labels(net, 1) == [2, 3]


def test_reading_writes_nothing_and_two_nets_may_share_a_source(open_net):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before, first, second = files(), open_net("batch_size: 2"), open_net("batch_size: 3")
    assert (labels(first, 1), labels(second, 1), labels(first, 1)) == ([0, 1], [0, 1, 2], [2, 3])
    assert files() == before


def test_the_prefetching_thread_ends_with_its_net():
    before, net = set(threading.enumerate()), net_with("Data", database() % "batch_size: 2")
    net.forward()
    (thread,) = set(threading.enumerate()) - before
    del net
    deadline = time.monotonic() + 10
    while thread.is_alive() and time.monotonic() < deadline:
        gc.collect()
    assert not thread.is_alive()


def test_a_database_is_read_from_any_row():
    database()
    values = reading.find_database(Path("db")).values(first_row=3)
    assert [datum.parse(record).label for record in values] == [3, 4, 5, 6]


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="asks Linux for the resident memory")
def test_what_has_been_read_does_not_stay_resident():
    def resident_megabytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

    block = database(arrays=[np.ones((1, 256, 256), np.uint8)] * 2000)  # 125 MiB
    net = net_with("Data", block % "batch_size: 4")
    labels(net, 100)
    early = resident_megabytes()
    assert labels(net, 400)[-1] == 1999
    assert resident_megabytes() - early < 30


def test_a_large_hdf5_dataset_is_read_row_by_row(monkeypatch):
    monkeypatch.setattr(hdf5_data, "LARGEST_IN_MEMORY", 0)
    assert labels(net_with("HDF5Data", hdf5_files() % "batch_size: 5"), 2) == [0, 1, 2, 3, 4, 5, 6, 0, 1, 2]


def test_training_crops_anywhere_and_mirrors_after_taking_off_the_mean():
    write_binaryproto("mean.binaryproto", -9 * RAMP[None].astype(np.float32))
    transform = 'transform_param { crop_size: 2 mirror: true mean_file: "mean.binaryproto" scale: 0.5 }'
    net = net_with("Data", database(arrays=[RAMP]) % "batch_size: 300" + transform, phase="train")
    crops = [5 * RAMP[0, top : top + 2, left : left + 2] for top in range(2) for left in range(3)]
    seen = {tuple(item.flatten().tolist()) for item in net.forward()["data"]}
    assert seen == {tuple(each.flatten().tolist()) for crop in crops for each in (crop, crop[:, ::-1])}


def test_testing_mirrors_half_of_the_images_too():
    net = net_with("Data", database(arrays=[RAMP]) % "batch_size: 400" + "transform_param { mirror: true }")
    corners = net.forward()["data"][:, 0, 0, 0].tolist()
    assert 150 < corners.count(3) == 400 - corners.count(0) < 250


def test_only_synchronised_layers_shuffle_alike():
    block = database()
    roles = {"a": 'synchronize_with: "b"', "b": "synchronize_target: true", "c": ""}
    fields = "batch_size: 21 enable_random_selection: true "
    outputs = net_of(*(layer("Data", name, settings=block % (fields + role)) for name, role in roles.items())).forward()
    assert torch.equal(outputs["a"], outputs["b"])
    assert not torch.equal(outputs["a"], outputs["c"])


def test_rand_skip_starts_below_its_line():
    block, starts = image_list(), set()
    for seed in range(30):
        torch.manual_seed(seed)
        starts.update(labels(net_with("ImageData", block % "rand_skip: 3"), 1))
    assert starts == {0, 1, 2}


def test_a_pass_that_met_a_missing_image_can_be_tried_again():
    net = net_with("ImageData", image_list() % "batch_size: 2")
    os.rename("3.png", "away.png")
    net.forward()
    with pytest.raises(FileError, match=r'list.txt:4: layer "source": cannot read "3.png"'):
        net.forward()
    os.rename("away.png", "3.png")
    assert labels(net, 1) == [2, 3]


def truncated():
    block = database(arrays=[np.ones((1, 99, 99), np.uint8)] * 9)
    os.truncate("db/data.mdb", 20_000)
    return block


def holding(record):
    with new_database(Path("db"), "lmdb") as put:
        put(b"0", record)
    return 'data_param { source: "db" %s }'


@pytest.mark.parametrize(
    ("make", "transform", "message"),
    [
        (truncated, "", "is truncated"),
        (lambda: database(arrays=[]), "", "is empty"),
        (lambda: 'data_param { source: "." %s }', "", "neither an LMDB"),
        (lambda: 'data_param { source: "x" backend: IMAGEDB %s }', "", "MyCaffe's SQL database"),
        (lambda: holding(b"\xff\xff\xff"), "", "not a Datum"),
        (lambda: holding(b"\x08\x01\x10\x02\x18\x02\x22\x01a"), "", r"shape \(1, 2, 2\) but holds 1 values"),
        (lambda: holding(datum.from_file_contents(b"text", 0)), "", "not an image"),
        (lambda: database(arrays=[RAMP, RAMP[:, :2]]), "", "one batch holds images of shapes"),
        (database, "crop_size: 4", "crop_size 4 is more"),
        (database, "mean_value: [1, 2]", "2 mean_value for images of 1 channel"),
        (database, 'mean_value: 1 mean_file: "m"', "not both"),
    ],
)
def test_a_bad_database_or_transform_is_refused(make, transform, message):
    settings = make() % "batch_size: 2" + f"transform_param {{ {transform} }}"
    with pytest.raises(CaffeError, match=f'net.prototxt:1: layer "source": .*{message}'):
        net_with("Data", settings).forward()


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"data": [RAMP]}, 'no dataset "label"; it holds "data"'),
        ({"data": [RAMP], "label": [1, 2]}, "equally many rows, but have 1, 2"),
        ({"data": [RAMP[0]], "label": [1]}, "but the first file has"),
        ({"data": [RAMP], "label": ["cat"]}, "rows of numbers"),
    ],
)
def test_a_bad_hdf5_file_is_refused_before_the_first_pass(datasets, message):
    block = hdf5_files()
    with h5py.File("b.h5", "w") as file:
        file.update(datasets)
    with pytest.raises(CaffeError, match=f"files.txt:2: .*{message}"):
        net_with("HDF5Data", block % "batch_size: 1")
