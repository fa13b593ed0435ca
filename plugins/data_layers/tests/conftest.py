import pytest

from plugins.cli.tests.conftest import caffe as caffe


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
