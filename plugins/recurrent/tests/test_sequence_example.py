import runpy

from tests.building import ROOT


def test_the_example_prints_what_its_page_says(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["recite.py", "Errors should", "Flat"])
    runpy.run_path(str(ROOT / "examples/sequence/recite.py"), run_name="__main__")

    printed = capsys.readouterr().out
    assert printed == "Errors should never pass silently.\nFlat is better than nested.\n"
    assert printed in (ROOT / "examples/sequence/README.md").read_text(encoding="utf-8")
