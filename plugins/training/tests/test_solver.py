import copy
import pickle
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_core import CaffeError, FileError, Net, WeightsError, parse_prototxt
from caffe_training import DivergenceError, Metrics, Observer, Solver
from caffe_training.bookmark import Bookmark
from caffe_training.solverstate import read_state, write_state
from tests.building import feed, layer
from tests.corpus import cases
from tests.mishaps import assert_mishaps_spare_the_earlier_file, interrupted_at_each_line

DROPOUT = layer("Dropout", "dropout", "hidden", "hidden")
BATCH_NORM = layer("BatchNorm", "norm", "hidden", "hidden")


def weights_of(net):
    return torch.cat([blob.data.flatten() for blob in net.weights.values()]).cpu()


def line_solver(fields="", **options):
    """The loss is w x, with w = 1 at first, so the gradient is x."""
    product = "loss_weight: 1 inner_product_param { num_output: 1 bias_term: false weight_filler { value: 1 } }"
    net = feed("x", 1, 1) + layer("InnerProduct", "w", "x", settings=product)
    return Solver(parse_prototxt(f'base_lr: 0.25 lr_policy: "fixed" {fields} net_param {{ {net} }}'), **options)


def test_callbacks_feed_the_net_and_see_the_gradient_and_the_update_is_left_in_the_diff(device):
    solver, gradients = line_solver("average_loss: 2", device=device), []
    (weight,) = solver.net.params["w"]
    solver.add_callback(lambda: solver.net.blobs["x"].data.fill_(2), lambda: gradients.append(float(weight.diff)))
    solver.step(3)
    assert (gradients, float(weight.diff), float(weight.data)) == ([2, 2, 2], 0.5, -0.5)
    assert solver.loss == (1 + 0) / 2


def test_a_loop_of_ones_own_can_apply_updates_and_change_the_rate(device):
    solver = line_solver(device=device)
    solver.params = solver.params.model_copy(update={"base_lr": 2})
    solver.net.forward(x=[[3]])
    solver.net.backward()
    solver.apply_update()
    assert (float(solver.net.params["w"][0].data), solver.iteration, solver.rate) == (-5, 1, 2)


def test_a_solver_follows_its_net_to_shared_weights():
    owner, borrower = line_solver(), line_solver()
    borrower.net.share_weights(owner.net)
    borrower.net.blobs["x"].data = [[4]]
    borrower.step()
    assert float(owner.net.params["w"][0].data) == 0


def test_test_nets_score_the_latest_weights_when_due(project, device):
    class Results(Observer, list):
        tested = list.append

    project.net(data=project.rows(np.ones((1, 2))))
    solver = Solver(project.solver(test_iter=2, test_interval=6, test_initialization="false"), device=device)
    solver.observers.append(results := Results())
    solver.solve()
    assert [result.iteration for result in results] == [6, 12]
    assert results[-1].loss == pytest.approx(float(solver.net.forward()["loss"]), abs=1e-6)


def test_a_step_never_reads_from_the_device():
    solver = line_solver("clip_gradients: 1 weight_decay: 0.1 iter_size: 2", device="meta")  # reading would raise
    solver.step(solver.look_interval - 1)
    assert solver.iteration == 19


@pytest.mark.parametrize("kind", ["BINARYPROTO", "HDF5"])
def test_a_resumed_run_equals_an_unbroken_one(project, kind, device):
    project.net(middle=[BATCH_NORM, DROPOUT])
    fields = {"type": "Adam", "snapshot": 5, "snapshot_format": kind, "test_iter": 2, "test_interval": 4}
    path = project.solver(**fields, random_seed=None, lr_policy="multistep", stepvalue="[3, 8]", gamma=0.5)
    unbroken = Solver(path, device=device)
    unbroken.solve()
    last_test = unbroken.test()

    torch.manual_seed(77)
    resumed = Solver(path, device=device)
    resumed.restore(resumed.snapshot_names.state(5))
    resumed.solve()
    assert torch.equal(weights_of(resumed.net), weights_of(unbroken.net))
    assert resumed.test() == last_test


@pytest.mark.parametrize("case", cases("solvers", lambda case: case.name in ("lstm", "rnn")))
def test_recurrent_state_is_in_the_snapshot(case, device, tmp_path, monkeypatch):
    monkeypatch.chdir(case.unpack(tmp_path))
    solver = Solver("solver.prototxt", device=device, weights=["weights.caffemodel"])
    snapshots = []
    for _ in range(4):
        snapshots.append(solver.snapshot())
        solver.step()
    expected = weights_of(solver.net)
    for snapshot in snapshots:
        solver.restore(snapshot)
        solver.step(4 - solver.iteration)
        assert torch.equal(weights_of(solver.net), expected)


def test_a_snapshot_can_be_moved(project):
    solver = Solver(project.solver())
    solver.solve()
    Path("kept").mkdir()
    for file in Path().glob("run_iter_12.*"):
        shutil.move(file, "kept")
    other = Solver(project.solver(random_seed=2))
    other.restore("kept/run_iter_12.solverstate")
    assert torch.equal(weights_of(other.net), weights_of(solver.net))


@pytest.mark.parametrize(("prefix", "name"), [(None, "solver_iter_0"), ('"kept"', "kept/solver_iter_0")])
def test_a_missing_prefix_comes_from_the_solvers_name(project, prefix, name):
    Path("kept").mkdir()
    assert Solver(project.solver(snapshot_prefix=prefix)).snapshot() == Path(f"{name}.solverstate")


def test_a_failed_snapshot_leaves_the_earlier_pair(project, monkeypatch):
    def fail(*arguments, **options):
        raise OSError(28, "No space left on device")

    Solver(project.solver()).snapshot()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    solver = Solver("solver.prototxt")
    solver.net.params["scores"][1].data.fill_(1)
    monkeypatch.setattr(Net, "save_weights", fail)
    with pytest.raises(CaffeError, match="No space left"):
        solver.snapshot()
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_snapshot_that_does_not_fit_is_refused(project):
    path = Solver(project.solver()).snapshot()
    write_state(Path("newer"), replace(read_state(path), bookmark_version=2))
    write_state(Path("scrambled"), replace(read_state(path), bookmarks=[b"PK\3\4"]))
    Path("cut").write_bytes(path.read_bytes()[:-40])
    for name, message in {
        "newer": "version 2",
        "scrambled": "damaged",
        "cut": "not a whole .solverstate",
        "run_iter_0.caffemodel": "load it as weights",
        "absent": "no such file",
    }.items():
        with pytest.raises(CaffeError, match=f"{name}: .*{message}"):
            Solver("solver.prototxt").restore(name)
    with pytest.raises(WeightsError, match="4 history blobs, not 8"):
        Solver(project.solver(type="Adam")).restore(path)
    project.net(classes=5)
    with pytest.raises(WeightsError, match=r"history 2 has shape \(3, 6\), not \(5, 6\)"):
        Solver(project.solver()).restore(path)


def test_damage_to_a_bookmarks_directory_is_refused_or_harmless():
    bookmark = Bookmark({"0/0/data": {"row": 3, "epoch": 1}, "random": {}})
    contents = bookmark.to_bytes()
    for at in range(contents.index(b"PK\1\2"), len(contents)):
        with suppress(FileError):
            found = Bookmark.from_bytes(contents[:at] + b"\x7f" + contents[at + 1 :])
            assert found == bookmark


def test_the_state_of_another_type_of_layer_is_refused(project):
    path = Solver(project.solver()).snapshot()
    write_state(path, replace(read_state(path), bookmarks=[Bookmark({"0/0/images": {}, "random": {}}).to_bytes()]))
    with pytest.raises(FileError, match=r"solverstate: it holds another type's state for layer .images"):
        Solver("solver.prototxt").restore(path)


@pytest.mark.parametrize("look_interval", [1, 20])
def test_a_nan_names_its_layer_and_spoils_neither_weights_nor_snapshots(project, look_interval, device):
    rows = np.ones((9, 2))
    rows[5] = -1
    project.net(data=project.rows(rows) + layer("Log", "logarithm", "data", "data"))
    solver = Solver(project.solver(snapshot=4), device=device)
    solver.look_interval = look_interval
    with pytest.raises(DivergenceError, match=r'net.prototxt:2: layer "logarithm": the loss is nan at iteration 5,'):
        solver.solve()
    with pytest.raises(DivergenceError):
        solver.snapshot()
    assert [path.name for path in Path().glob("*.solverstate")] == ["run_iter_4.solverstate"]

    kept = weights_of(solver.net)
    solver.restore("run_iter_4.solverstate")
    solver.step()
    assert torch.equal(weights_of(solver.net), kept)


def test_weights_that_are_not_finite_are_not_saved(project):
    solver = Solver(project.solver())
    solver.net.params["scores"][1].data[0] = torch.inf
    with pytest.raises(DivergenceError, match='layer "scores": its weights hold NaN or infinity'):
        solver.snapshot()
    assert not list(Path().glob("run*"))


def test_fine_tuning_lists_every_mismatch_or_starts_those_layers_afresh(project):
    project.net(middle=[BATCH_NORM])
    old = Solver(project.solver(random_seed=5)).net
    old.save_weights("old.caffemodel")
    project.net(classes=5, data=project.rows(np.ones((1, 2))))
    with pytest.raises(WeightsError) as refusal:
        Solver(project.solver(weights='"old.caffemodel"'))
    assert [problem.place.layer for problem in refusal.value.problems] == ["hidden", "scores"]

    project.net(classes=5, middle=[layer("PReLU", "slope", "hidden", "hidden")])
    solver = Solver("solver.prototxt", reinit_mismatched=True)
    (report,) = solver.transfers
    assert (report.loaded, report.unused, report.unfilled) == (("hidden",), ("norm",), ("slope",))
    assert [error.place.layer for error in report.mismatched] == ["scores"]
    assert torch.equal(solver.net.params["hidden"][0].data, old.params["hidden"][0].data)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"net": None}, "exactly one of net"),
        ({"train_net": '"net.prototxt"'}, "has net and train_net"),
        ({"lr_policy": None}, "needs lr_policy"),
        ({"type": "RMSProp"}, "solver.prototxt:3: momentum must be 0 with RMSProp"),
        ({"type": "Adam", "solver_type": "ADAM"}, "not both"),
        ({"test_iter": 1}, "needs a test_interval"),
        ({"test_net": '"net.prototxt"'}, "0 test_iter for 1 test net"),
        ({"snapshot_prefix": '"absent/run"'}, 'solver.prototxt:8: cannot write snapshots into "absent"'),
    ],
)
def test_a_mistaken_solver_is_refused_before_any_step(project, fields, message):
    with pytest.raises(CaffeError, match=message):
        Solver(project.solver(**fields)).solve()


@pytest.mark.parametrize("kind", ["BINARYPROTO", "HDF5"])
def test_a_snapshot_that_is_cut_short_leaves_the_earlier_one_whole(project, kind):
    solver = Solver(project.solver(snapshot_format=kind))
    assert_mishaps_spare_the_earlier_file(solver.snapshot, solver.snapshot_names.state(0))


@pytest.mark.parametrize("name", ["metrics.csv", "curves.png", "curves.svg", "curves.pdf"])
def test_a_report_that_cannot_be_written_leaves_the_earlier_one_whole(project, name):
    solver = Solver(project.solver())

    def report():
        metrics = Metrics(solver, **{"table" if name.endswith("csv") else "picture": name})
        metrics.ended(0, 0.5)
        metrics.draw()

    assert_mishaps_spare_the_earlier_file(report, name)


def test_ctrl_c_anywhere_in_a_step_leaves_it_done_or_undone():
    def fed():
        solver = line_solver("momentum: 0.5")
        solver.net.blobs["x"].data = [[2]]
        return solver

    solvers, iterations = [fed()], set()
    for _ in interrupted_at_each_line(lambda: solvers[-1].step(), "caffe_training"):
        solver = solvers.pop()
        iterations.add(solver.iteration)
        solver.step(2 - solver.iteration)
        assert float(solver.net.params["w"][0].data) == 1 - 0.5 - 0.75
        solvers.append(fed())
    assert iterations == {0, 1}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda solver: pickle.loads(pickle.dumps(solver))])
def test_a_copy_of_a_solver_trains_on_alone_and_keeps_a_nan_from_its_weights(duplicate):
    solver = line_solver("momentum: 0.5")
    solver.net.blobs["x"].data = [[2]]
    solver.step()
    other = duplicate(solver)
    other.net.blobs["x"].data = [[2]]
    other.step()
    other.net.blobs["x"].data = [[torch.nan]]
    with pytest.raises(DivergenceError):
        other.step()
    assert [float(each.net.params["w"][0].data) for each in (solver, other)] == [0.5, -0.25]


def test_a_state_with_a_damaged_group_is_refused(project):
    project.net()
    path = Solver(project.solver(snapshot_format="HDF5")).snapshot()
    head, signature, rest = path.read_bytes().partition(b"SNOD")  # the root's entries come first
    path.write_bytes(head + signature + rest.replace(signature, b"junk"))
    with pytest.raises(FileError, match=r"not a whole \.solverstate"):
        read_state(path)
