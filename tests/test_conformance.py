import pytest

from tests.corpus import SHARED, cases
from tests.corpus.nets import check_net


@pytest.mark.parametrize("tuned", [False, True], ids=["plain", "tuned"])
@pytest.mark.parametrize("case", [*cases("layers"), *cases("nets")])
def test_gives_what_was_recorded(case, tuned, device, tmp_path, monkeypatch):
    monkeypatch.chdir(case.unpack(tmp_path))
    check_net(case.facts, tuned=tuned, device=device)


@pytest.mark.parametrize("case", cases(SHARED / "zoo/standard"))
def test_public_model_gives_what_was_recorded(case, device, tmp_path, monkeypatch):
    monkeypatch.chdir(case.unpack(tmp_path))
    check_net(case.facts, device=device)
