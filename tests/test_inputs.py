import pytest

from caffe_core import Net
from tests.corpus import cases, under
from tests.corpus.inputs import check_input, in_layout


def load_and_run(facts, arrays):
    net = Net(facts["net"], facts["weights"], phase=facts.get("phase", "test"))
    inputs = {name: in_layout(array, facts.get("layout")) for name, array in under(arrays, "in/").items()}
    outputs = net.forward(**inputs)
    return {f"out/{name}": top for name, top in outputs.items()} | {f"in/{name}": fed for name, fed in inputs.items()}


@pytest.mark.parametrize("case", cases("inputs", lambda case: "solver" not in case.facts))
def test_an_ordinary_file_works_and_a_mistake_is_named(case, tmp_path, monkeypatch):
    monkeypatch.chdir(case.unpack(tmp_path))
    check_input(case.facts, load_and_run)
