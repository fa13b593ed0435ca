"""What a user gets from an install, outside the checkout."""

import shlex
import shutil
import subprocess

import pytest

from tests.building import FASHION, ROOT
from tests.environments import new_environment, wheels

MODEL = (FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel")
LOAD = f"""
import caffe_core
try:
    print(caffe_core.Net({str(MODEL[0])!r}, {str(MODEL[1])!r}).forward()["prob"].shape)
except caffe_core.MissingLayerError as error:
    print(error)"""


def test_the_command_runs_from_wheels(tmp_path, tmp_path_factory):
    built, environment = wheels(tmp_path_factory), new_environment(tmp_path)
    environment.install(built["caffe-core"], built["caffe-standard-layers"], built["caffe-cli"])
    options = ("--scale", "1/256", "--labels", FASHION / "labels.txt")
    assert (
        "0.9944  Ankle boot" in environment.run("caffe", "run", *MODEL, FASHION / "images/test_00.png", *options).stdout
    )
    assert str(tmp_path) in environment.python("import caffe_core; print(caffe_core.__file__)").stdout


def as_repository(folder):
    """The working tree's core and standard layers, in a repository of their own."""
    for name in ("caffe_core", "plugins/standard_layers"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    identity = "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false"
    for command in ("init -q", "add .", f"{identity} commit -qm test"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("source", ["wheel", "folder", "git"])
def test_the_core_alone_lists_the_missing_types_and_a_command_that_installs_them(source, tmp_path, tmp_path_factory):
    environment = new_environment(tmp_path / "environment")
    if source == "wheel":
        environment.install(wheels(tmp_path_factory)["caffe-core"])
    else:
        repository = as_repository(tmp_path / "my source")
        environment.install(repository if source == "folder" else f"git+{repository.as_uri()}")

    *listed, _, command = environment.python(LOAD).stdout.splitlines()
    assert "11 layer types are missing" in listed[0]
    assert listed[1].endswith('deploy.prototxt:9: layer "conv1": type "Convolution" is in caffe-standard-layers')
    assert len(listed) == 12
    *program, requirement = shlex.split(command)
    assert program == [str(environment.folder / "bin/python"), "-m", "pip", "install"]
    environment.install(requirement)
    assert environment.python(LOAD).stdout == "torch.Size([1, 10])\n"
