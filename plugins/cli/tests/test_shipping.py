"""new-plugin, requirements, bundle, subset and plugins, and what their packages do in environments of their own."""

import json
import os
import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from caffe_cli.scaffold import plugin_files
from caffe_cli.shipping.wheels import Wheel
from caffe_core import FileError, Model
from tests.building import FASHION, ROOT, feed, layer, net_of
from tests.environments import new_environment, wheels

MODEL = (FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel")
BUNDLE = ("bundle", *MODEL, "--name", "fashion", "--labels", FASHION / "labels.txt", "--scale", "1/256")
BOOT = FASHION / "images/test_00.png"
OURS = "from importlib import metadata; print(sorted(d.name for d in metadata.distributions() if 'caffe' in d.name))"


def sources(printed):
    """What the last line printed would have pip install."""
    words = shlex.split(printed.splitlines()[-1])
    assert words[1:4] == ["-m", "pip", "install"]
    assert all(os.path.isabs(word) or word == "--editable" for word in words[4:])
    return words[4:]


@pytest.fixture
def environment(tmp_path):
    return new_environment(tmp_path / "environment")


@pytest.fixture
def built(tmp_path_factory):
    return wheels(tmp_path_factory)


def test_a_new_plugin_installs_passes_its_tests_and_is_found(caffe, environment, built):
    printed = caffe("new-plugin", "SoftSign", "--output", "my plugin").out
    environment.install(built["caffe-core"], built["caffe-cli"], *sources(printed))
    assert "3 passed" in environment.run("python", "-m", "pytest", Path("my plugin").absolute()).stdout
    assert re.search(r"caffe-layer-soft-sign +0.1.0 +ok +layers: SoftSign", environment.run("caffe", "plugins").stdout)

    Path("my plugin/caffe_layer_soft_sign/__init__.py").write_text("import nonesuch")
    done = environment.run("caffe", "plugins", check=False)
    assert (done.returncode, done.stdout.count("1 broken"), done.stdout.count(" ok ")) == (1, 1, 2)
    assert re.search("caffe-layer-soft-sign offers SoftSign.*No module named 'nonesuch'", done.stderr)


@pytest.mark.parametrize("name", ["ReLU7", "my_layer", "Shape", "None"])
def test_any_type_s_name_gives_a_working_module(caffe, name):
    assert caffe("new-plugin", name, "--output", ".").status == 0
    module = {"__name__": "scaffolded"}
    exec(next(Path().glob("caffe_layer_*/__init__.py")).read_text(), module)
    (offered,) = module["caffe_layers"]()
    assert (offered.type_name, offered().weights((1, 3))[0].shape) == (name, (3,))


def test_new_plugin_overwrites_nothing_and_takes_no_code_for_a_name(caffe):
    Path("README.md").write_text("mine")
    assert "README.md: this file exists" in caffe("new-plugin", "Mine", "--output", ".").err
    assert "a type is a letter and then" in caffe("new-plugin", 'A"; import os', "--output", "a").err
    assert os.listdir() == ["README.md"]


def test_the_tutorial_runs_as_written(environment, built):
    environment.install(built["caffe-core"], built["caffe-standard-layers"], built["caffe-cli"])
    page, commands = (ROOT / "docs/writing-a-plugin.md").read_text(encoding="utf-8"), 0
    for title, text in re.findall(r'(?ms)^```\w+(?: title="(.+?)")?\n(.*?)^```', page):
        if title:
            (environment.folder / title).write_text(text)
        for command, expected in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", text):
            commands += 1
            if command.startswith("python -m pip install"):
                environment.install(*shlex.split(command)[4:])
            else:
                assert expected.strip() in environment.run(*shlex.split(command)).stdout
    assert commands == 4


def test_requirements_are_the_same_whether_or_not_they_are_installed(caffe, environment, built):
    prototxt = Path("net.prototxt").absolute()
    lines = (
        feed("x", 1, 2, 3, 3),
        layer("Dropout", "a", "x", settings="dropout_param { scale_train: false }"),
        layer("Normalize", "b", "a"),
        layer("LSTM", "c", "b", settings="include { phase: TRAIN }"),
    )
    prototxt.write_text("\n".join(lines))
    environment.install(built["caffe-core"], built["caffe-cli"])
    bare, full = environment.run("caffe", "requirements", prototxt).stdout, caffe("requirements", prototxt).out
    assert bare.splitlines()[:-1] == full.splitlines()[:-1]
    assert [line.split(None, 1) for line in bare.splitlines()[1:-2]] == [
        ["caffe-core", "Input"],
        ["caffe-fork-layers", "Dropout"],
        ["caffe-detection", "Normalize"],
        ["caffe-standard-layers", "(the others need it)"],
    ]
    environment.install(*sources(bare))
    assert "No problems" in environment.run("caffe", "check", prototxt).stdout


def test_a_stranger_s_plugin_is_shipped_with_those_of_ours_that_it_requires(caffe, unpack):
    module = plugin_files("Strange")["caffe_layer_strange/__init__.py"].encode()
    entry_points, requires = {"caffe_core.layers": {"Strange": "strange"}}, ["Caffe_Fork_Layers", "numpy"]
    unpack(Wheel("strange", "2.0", {"strange.py": module}, entry_points, requires).write(Path("theirs")))
    lines = (feed("x", 1, 2), layer("Strange", "y", "x"))
    Path("net.prototxt").write_text("\n".join(lines))
    net_of(*lines).save_weights("weights")
    assert "The source of strange is not known" in caffe("requirements", "net.prototxt").out

    bundle = ("bundle", "net.prototxt", "weights", "--name", "odd", "--standalone", "--output")
    named = [Path(each).name.partition("-")[0] for each in sources(caffe(*bundle, "whole").out)]
    assert named == ["caffe_core", "strange", "caffe_fork_layers", "caffe_standard_layers", "caffe_model_odd"]
    _, cut, _ = sources(caffe(*bundle, "cut", "--subset").out)
    with zipfile.ZipFile(cut) as archive:
        (metadata,) = (archive.read(name) for name in archive.namelist() if name.endswith("METADATA"))
        assert (archive.read("strange.py"), re.findall(b"Requires-Dist: (.*)", metadata)) == (module, [b"numpy"])


def test_requirements_name_an_unknown_type(caffe):
    Path("net.prototxt").write_text(layer("Sigmod", "y", "x"))
    assert 'net.prototxt:1: layer "y": unknown type "Sigmod"' in caffe("requirements", "net.prototxt").err


LOAD = f"""
import sys, numpy, PIL.Image, caffe_core
model, net = caffe_core.find_model("fashion"), caffe_core.load("fashion")
pixels = numpy.asarray(PIL.Image.open({str(BOOT)!r})) * model.preprocessing.scale
scores = net.forward(data=pixels[None, None])["prob"][0]
print(f"{{model.labels[scores.argmax()]}} {{scores.max():.4f}}")
offers, used = caffe_core.Registry().layer_offers(), {{node.type for node in net.graph.nodes}}
assert {{offer.name for offer in offers if offer.module in sys.modules}} == used
print(len(offers) - len(used))
{OURS}"""


@pytest.mark.parametrize("options", [(), ("--subset", "--standalone")], ids=["whole", "subset"])
def test_a_bundle_installs_with_what_it_needs_and_runs_by_name(caffe, environment, built, options):
    printed = caffe(*BUNDLE, "--output", "wheels", *options).out
    assert len(os.listdir("wheels")) == (3 if options else 1)
    environment.install(*sources(printed))
    answer, unused, installed = environment.python(LOAD).stdout.splitlines()
    assert answer == "Ankle boot 0.9944"  # as from BVLC Caffe
    assert (unused == "0") == bool(options)
    assert installed == "['caffe-core', 'caffe-model-fashion', 'caffe-standard-layers']"
    if options:
        environment.install(built["caffe-cli"])
        assert "0.9944  Ankle boot" in environment.run("caffe", "run", "fashion", BOOT).stdout


ALONE = {
    "Bias": ([(1, 2)], "bias_param { filler { value: 3 } }"),
    "Concat": ([(1, 2), (1, 1)], ""),
    "SPP": ([(1, 1, 4, 4)], "spp_param { pyramid_height: 2 }"),
    "LSTM": ([(2, 1, 3), (2, 1)], "recurrent_param { num_output: 2 weight_filler { value: 0.1 } }"),
    "RNN": ([(2, 1, 3), (2, 1)], "recurrent_param { num_output: 2 weight_filler { value: 0.1 } }"),
    "BinaryHash": ([(1, 8), (1, 4), (1, 2)], "binaryhash_param { enable_test: false }"),
    "ConvolutionDepthwise": (
        [(1, 1, 2, 2)],
        "convolution_param { num_output: 1 kernel_size: 1 bias_filler { value: 2 } }",
    ),
}


@pytest.mark.parametrize("kind", ALONE)
def test_a_type_runs_when_installed_alone_beside_the_core(caffe, environment, kind):
    shapes, block = ALONE[kind]
    inputs = {f"x{at}": np.arange(np.prod(shape)).reshape(shape).tolist() for at, shape in enumerate(shapes)}
    lines = [*(feed(name, *np.shape(x)) for name, x in inputs.items()), layer(kind, "y", " ".join(inputs), None, block)]
    (environment.folder / "net.prototxt").write_text("\n".join(lines))
    environment.install(*sources(caffe("subset", kind, "--output", "wheels", "--standalone").out))
    code = f"""import caffe_core, json
top = caffe_core.Net("net.prototxt").forward(**{inputs})["y"]
print(json.dumps([caffe_core.Registry().layer_types(), top.tolist()]))"""
    types, top = json.loads(environment.python(code).stdout)
    assert set(types) == {"Input", kind}
    np.testing.assert_allclose(top, net_of(*lines).forward(**inputs)["y"], rtol=1e-5)


def test_a_subset_holds_and_requires_only_what_its_types_import_and_is_reproducible(caffe):
    for folder in "ab":
        caffe("subset", "permute", "Mish", "--output", folder)
    assert [path.read_bytes() for path in sorted(Path("a").iterdir())] == [
        path.read_bytes() for path in sorted(Path("b").iterdir())
    ]
    for wheel, module in zip(sorted(Path("a").iterdir()), ("permute.py", "mish.py"), strict=True):
        with zipfile.ZipFile(wheel) as archive:
            files = {Path(name).name: archive.read(name).decode() for name in archive.namelist()}
        assert [name for name in files if name.endswith(".py")] == ["__init__.py", module]
        assert not re.search("Requires-Dist: (pyyaml|caffe-standard)", files["METADATA"])
    assert 'did you mean "Bias"' in caffe("subset", "Bais", "--output", "c").err


@pytest.mark.parametrize(
    "options",
    [
        ("--mean", "103.94,-0.0000001,0", "--channel-order", "rgb", "--scale", "1/255"),
        ("--mean", "mean.npy"),
        ("--resize", "none"),
        ("--resize", "10", "--crop", "6x7"),
    ],
)
def test_a_bundle_preprocesses_as_its_options_did_unless_told_otherwise(caffe, unpack, options):
    random = np.random.default_rng(0)
    Image.fromarray(random.integers(0, 256, (20, 30, 3), np.uint8)).save("photo.png")
    np.save("mean.npy", random.random((3, 10, 12)))
    Path("net.prototxt").write_text(feed("x", 1, 3, 8, 8))
    net_of(feed("x", 1)).save_weights("weights")
    unpack(sources(caffe("bundle", "net.prototxt", "weights", "--name", "My-net", "--output", ".", *options).out)[-1])
    for override in ((), ("--scale", "1")):
        caffe("run", "net.prototxt", "weights", "photo.png", *options, *override, "--save", "files.npy")
        caffe("run", "my_net", "photo.png", *override, "--save", "named.npy")
        np.testing.assert_array_equal(np.load("named.npy"), np.load("files.npy"))
    assert 'no model named "my-nett" is installed; did you mean "My-net"?' in caffe("run", "my-nett", "photo.png").err


def test_a_bundle_keeps_its_level_and_stages_unless_told_otherwise(caffe, unpack):
    rules = {"high": "include { min_level: 1 }", "staged": 'include { stage: "s" }', "always": ""}
    lines = [feed("x", 1, 1), *(layer("ReLU", name, "x", settings=rule) for name, rule in rules.items())]
    Path("net.prototxt").write_text("\n".join(lines))
    net_of(*lines).save_weights("weights")
    np.save("x.npy", [[1]])
    bundle = ("bundle", "net.prototxt", "weights", "--name", "ruled", "--output", ".", "--level", 1, "--stage", "s")
    unpack(sources(caffe(*bundle).out)[-1])

    def outputs(*options):
        return [
            json.loads(line)["blob"] for line in caffe("run", "ruled", "x.npy", "--json", *options).out.splitlines()
        ]

    assert outputs() == ["always", "high", "staged"]
    assert outputs("--level", 0, "--stage", "") == ["always"]


def test_a_changed_model_gets_another_version_and_a_bad_one_no_wheel(caffe):
    caffe(*BUNDLE, "--output", "wheels")
    caffe(*BUNDLE, "--output", "wheels", "--mean", "1")
    assert len(os.listdir("wheels")) == 2
    assert "--name takes" in caffe(*BUNDLE, "--output", "none", "--name", "../x").err
    assert "no such file" in caffe("bundle", MODEL[0], "gone", "--name", "x", "--output", "none").err
    assert not Path("none").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2, "graph": "net.json"}', "has format 2, but this caffe-core reads format 1"),
        ('{"format": 1, "prototxt": "a"}', "weights: Field required"),
        ("[1]", "not a JSON object"),
    ],
)
def test_a_manifest_that_cannot_be_understood_is_refused(tmp_path, text, message):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(FileError, match=f"manifest.json: .*{message}"):
        Model.read(tmp_path / "manifest.json")
