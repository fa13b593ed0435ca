import resource
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from caffe_core import CaffeError, FileError
from tests.building import feed, layer, net_of

# From BVLC Caffe 1.0, for the window (0, 1) to (3, 3) of an image whose pixels are 40 y + 4 x.
WARPED = {
    "": [[40, 44, 48, 52], [65, 69, 73, 77], [95, 99, 103, 107], [120, 124, 128, 132]],
    "context_pad: 1": [[0, 0, 0, 0], [0, 23, 32, 41], [0, 103, 112, 121], [0, 183, 192, 201]],
    'crop_mode: "square"': [[45, 50, 55, 60], [95, 100, 105, 110], [145, 150, 155, 160], [195, 200, 205, 210]],
}


def windows(fields="", transform="", listed="3 0.9 0 1 3 3\n5 0.1 4 0 7 3", **options):
    Image.fromarray((40 * np.arange(6)[:, None] + 4 * np.arange(8)).astype(np.uint8)).save("ramp.png")
    Path("windows.txt").write_text(f"# 0\nramp.png\n3 6 8\n2\n{listed}\n")
    settings = f'window_data_param {{ source: "windows.txt" batch_size: 40 {fields} }}'
    settings += f"transform_param {{ crop_size: 4 {transform} }}"
    return net_of(layer("WindowData", "windows", "", "data label", settings), **options).forward()


@pytest.mark.parametrize("fields", WARPED)
def test_windows_are_warped_as_caffe_warps_them(fields, device):
    outputs = windows(fields, device=device)
    assert outputs["label"].tolist() == [0] * 30 + [3] * 10
    np.testing.assert_allclose(outputs["data"][-1].cpu(), [WARPED[fields]] * 3, atol=1)


def test_windows_are_mirrored_and_scaled_by_their_own_block():
    background = windows("scale: 0.5", "mirror: true mean_value: 16 scale: 9")["data"][:30]
    assert {tuple(row) for row in background[:, 0, 0].tolist()} == {(0, 2, 4, 6), (6, 4, 2, 0)}


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("3 0.9 0 1 3 3\n0 0.1 4 0 7", "windows.txt:6: .*found the end of the file"),
        ("3 0.9 0 1 3 3\n0 0.1 4 0 7 3 9", 'windows.txt:6: .*expected "#"'),
        ("0 0.9 0 1 3 3\n0 0.1 4 0 7 3", "windows.txt:5: .*above 0"),
        ("3 0.9 9 1 12 3\n0 0.1 4 0 7 3", "windows.txt:5: .*outside its image"),
        ("3 0.9 0 1 3 3\n1 0.9 4 0 7 3", "leave 2 and 0"),
    ],
)
def test_a_bad_window_file_is_refused(listed, message):
    with pytest.raises(CaffeError, match=message):
        windows(listed=listed)


def mapping(*pairs, **options):
    listed = " ".join(f'mapping: "{pair}"' for pair in pairs)
    return net_of(
        feed("old", 5), layer("LabelMapping", "new", "old", None, f"labelmapping_param {{ {listed} }}"), **options
    )


def test_labels_are_mapped_all_at_once(device):
    net = mapping("3->0", "0 -> 3", "-1->3", device=device)
    assert net.forward(old=[0, 1, 3, -1, 9])["new"].tolist() == [3, 1, 0, 3, 9]
    assert net.graph.nodes[1].layer.mapped_counts({0: 2, -1: 5, 1: 1}) == {3: 7, 1: 1}
    assert mapping().forward(old=[4])["new"].tolist() == [4]


@pytest.mark.parametrize(("pairs", "message"), [(["3=0"], "with an arrow"), (["3->0", "3->1"], "both 0 and 1")])
def test_a_bad_mapping_is_refused(pairs, message):
    with pytest.raises(CaffeError, match=message):
        mapping(*pairs)


def test_hdf5_output_appends_and_goes_back_to_a_saved_state():
    writer = layer("HDF5Output", "out", "x y", "", 'hdf5_output_param { file_name: "out.h5" }')
    net = net_of(feed("x", 1, 2), feed("y", 1), writer)
    assert not Path("out.h5").exists()
    net.forward(x=[[1, 2]], y=[0])
    state = net.graph.nodes[-1].layer.get_state()
    net.forward(x=[[9, 9]], y=[9])
    net.graph.nodes[-1].layer.set_state(state)
    net.forward(x=[[3, 4], [5, 6]], y=[1, 2])
    with h5py.File("out.h5") as file:
        assert file["data"][:, :, 0, 0].tolist() == [[1, 2], [3, 4], [5, 6]]
        assert file["label"].shape == (3, 1, 1, 1)


def test_hdf5_output_keeps_its_earlier_passes_when_the_disk_fills_up():
    writer = layer("HDF5Output", "out", "x y", "", 'hdf5_output_param { file_name: "out.h5" }')
    net, rows = net_of(feed("x", 1, 50_000), feed("y", 1), writer), torch.rand(1, 50_000)
    net.forward(x=rows, y=[7])
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("out.h5").stat().st_size + 100_000, usual[1]))
    try:
        with pytest.raises(FileError, match=r"out\.h5: .*cannot write the file: File too large"):
            net.forward(x=rows, y=[8])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    net.forward(x=rows, y=[9])
    with h5py.File("out.h5") as file:
        assert file["label"][:].ravel().tolist() == [7, 9]
        assert file["data"][:, :, 0, 0].tolist() == rows.tolist() * 2
    assert Path("out.h5").stat().st_size < 420_000


def test_dummy_data_draws_anew_only_where_the_filler_is_random(device):
    fillers = 'data_filler { type: "uniform" min: 2 max: 3 } data_filler { value: 7 }'
    net = net_of(
        layer("DummyData", "d", "", "a b", f"dummy_data_param {{ shape {{ dim: 9 }} {fillers} }}"), device=device
    )
    first, second = net.forward(), net.forward()
    assert not torch.equal(first["a"], second["a"])
    assert first["a"].floor().tolist() == [2] * 9
    assert second["b"].tolist() == [7] * 9


def test_memory_data_refuses_arrays_that_do_not_fit():
    sizes = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 3 }"
    net = net_of(layer("MemoryData", "memory", "", "data label", sizes))
    assert net.forward(data=np.ones((4, 1, 1, 3)), label=range(4))["label"].shape == (4, 1, 1, 1)
    with pytest.raises(CaffeError, match=r"items of shape \(1, 1, 3\)"):
        net.forward(data=np.ones((2, 3, 1, 1)), label=[0, 1])
    with pytest.raises(CaffeError, match="one label for each of the 2 items"):
        net.forward(data=np.ones((2, 1, 1, 3)), label=[0])
