import numpy as np
import pytest

from caffe_training import Solver
from tests.corpus import assert_as_recorded, cases, param, recorded_arrays, under
from tests.corpus.inputs import check_input


def weights_after(solver, arrays):
    return {f"param_after/{name}": param(solver.net, name).data for name in under(arrays, "param_after/")}


@pytest.mark.parametrize("tuned", [False, True], ids=["plain", "tuned"])
@pytest.mark.parametrize("case", cases("solvers"))
def test_trains_as_caffe_did(case, tuned, device, tmp_path, monkeypatch):
    monkeypatch.chdir(case.unpack(tmp_path))
    solver, arrays, losses = Solver("solver.prototxt", device=device, tuned=tuned), recorded_arrays(), []
    solver.net.load_weights("weights.caffemodel")
    if "resume" in case.facts:
        solver.restore(case.facts["resume"])
    for _ in range(case.facts["iterations"]):
        solver.step(1)
        if "loss" in arrays:
            losses.append(float(solver.net.blobs["loss"].data))
    results = {"loss": np.array(losses), "iteration": solver.iteration, **weights_after(solver, arrays)}
    assert under(arrays, "param_after/")
    for key, recorded in arrays.items():
        assert_as_recorded(results[key], recorded, key, case.facts.get("tolerance", 1e-4))


@pytest.mark.parametrize("case", cases("inputs", lambda case: "solver" in case.facts))
def test_an_ordinary_solver_works_and_a_mistake_is_named(case, device, tmp_path, monkeypatch):
    def train(facts, arrays):
        solver = Solver(facts["solver"], device=device)
        solver.step(facts["iterations"])
        return weights_after(solver, arrays)

    monkeypatch.chdir(case.unpack(tmp_path))
    check_input(case.facts, train)
