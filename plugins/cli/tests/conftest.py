import sys
import zipfile
from types import SimpleNamespace

import pytest

from caffe_cli.main import main
from caffe_core.registry.registry import default_registry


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


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Puts a wheel on this process's path."""

    def unpack(wheel):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tmp_path / "site")
        monkeypatch.syspath_prepend(tmp_path / "site")

    yield unpack
    for name in [name for name in sys.modules if name.startswith(("caffe_model_", "strange"))]:
        del sys.modules[name]
    default_registry.cache_clear()
