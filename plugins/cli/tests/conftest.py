from types import SimpleNamespace

import pytest

from caffe_cli.main import main


@pytest.fixture
def caffe(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and returns its status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code, out=printed.out, err=printed.err)

    return run
