import pytest

from tests.corpus import SHARED, cases
from tests.corpus.nets import check_net


@pytest.mark.parametrize("tuned", [False, True], ids=["plain", "tuned"])
@pytest.mark.parametrize("case", [*cases("forks"), *cases(SHARED / "zoo/forks")])
def test_a_fork_s_net_gives_what_was_recorded(case, tuned, device, tmp_path, monkeypatch):
    monkeypatch.chdir(case.unpack(tmp_path))
    check_net(case.facts, tuned=tuned, device=device)
