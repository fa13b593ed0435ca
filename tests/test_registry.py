import copy
import json
import pickle
import sys

import pytest

from caffe_core import (
    AmbiguousLayerError,
    BrokenPluginError,
    CaffeError,
    ChannelAffine,
    Elementwise,
    Layer,
    MissingLayerError,
    ParameterError,
    Params,
    Registry,
    hookimpl,
)
from caffe_standard_layers.relu import ReLU, ReLUParams
from scripts.update_catalogue import CATALOGUE, catalogue
from tests.building import feed, layer, net_of

CONVOLUTION = "convolution_param { num_output: 1 kernel_size: 1 weight_filler { value: 2 } }"


def registry_with(*plugins):
    registry = Registry()
    for plugin in plugins:
        registry.add(plugin)
    return registry


def result(kind, registry, settings="", x=(-1, 9)):
    return net_of(feed("x", 2), layer(kind, "y", "x", settings=settings), registry=registry).forward(x=x)["y"].tolist()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a distribution of one module, as an installer would."""

    def install(name, type_name, source):
        (tmp_path / f"{name}.py").write_text(source)
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[caffe_core.layers]\n{type_name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, name, raising=False)

    return install


NEGATE = """
from caffe_core import Layer, hookimpl
class Negate(Layer):
    def forward(self, bottom):
        return -bottom
@hookimpl
def caffe_layers():
    return [Negate]
"""


def test_the_catalogue_is_up_to_date():
    assert json.loads(CATALOGUE.read_bytes()) == catalogue(), "run make catalogue"


def test_a_plugin_is_imported_only_when_a_net_uses_it(install):
    install("negation", "Negate", NEGATE)
    registry = Registry()
    assert "Negate" in registry.layer_types()
    assert result("ReLU", registry) == [0, 9]
    assert "negation" not in sys.modules
    assert result("NE_GATE", registry) == [1, -9]


def test_a_plugin_is_found_if_it_is_installed_after_the_error(install):
    registry = Registry()
    with pytest.raises(MissingLayerError):
        result("Negate", registry)
    install("late", "Negate", NEGATE)
    assert result("Negate", registry) == [1, -9]


def test_a_broken_plugin_breaks_only_the_nets_that_need_it(install):
    install("broken", "Negate", "import nonesuch")
    install("broken_relu", "ReLU", "import nonesuch")
    assert result("ReLU", Registry()) == [0, 9]
    with pytest.raises(BrokenPluginError, match=r'layer "y": broken offers Negate.*No module named .nonesuch'):
        result("Negate", Registry())


def test_two_unrelated_classes_that_fit_are_named_and_a_registry_chooses(install):
    install("first", "Negate", NEGATE)
    install("second", "Negate", NEGATE.replace("-bottom", "1 - bottom"))
    with pytest.raises(AmbiguousLayerError, match=r"(?=.*first.Negate)(?=.*second.Negate).*distributions"):
        result("Negate", Registry())
    assert result("Negate", Registry(distributions=["second"])) == [2, -8]


def test_a_limited_registry_refuses_other_types():
    assert result("ReLU", Registry(types=["relu"])) == [0, 9]
    assert result("ReLU", Registry(types="relu", distributions="caffe-standard-layers")) == [0, 9]
    with pytest.raises(MissingLayerError, match="installed, but this registry is limited"):
        result("TanH", Registry(types=["relu"]))


def test_all_missing_types_are_listed_with_their_lines():
    with pytest.raises(MissingLayerError) as refusal:
        net_of(feed("x", 1), layer("Foo", "a", "x"), layer("Sigmod", "b", "a"), layer("Foo", "c", "b"))
    assert str(refusal.value).splitlines() == [
        "net.prototxt: 2 layer types are missing:",
        '  net.prototxt:2: layer "a": unknown type "Foo"; install or write a plugin that provides it',
        '  net.prototxt:3: layer "b": unknown type "Sigmod"; did you mean "Sigmoid"?',
    ]


def test_a_subclass_gets_only_the_layers_that_use_its_field_and_does_not_inherit_a_fusion():
    class CappedParams(ReLUParams):
        cap: float = 0

    class Capped(ReLU):
        type_name, params_type = "ReLU", CappedParams

        def forward(self, bottom):
            return bottom.clamp(0, self.params.cap)

    registry = registry_with(Capped)
    assert result("ReLU", registry) == [0, 9]
    lines = (feed("x", 1, 1, 1, 1), layer("Convolution", "c", "x", settings=CONVOLUTION))
    net = net_of(*lines, layer("ReLU", "y", "c", settings="relu_param { cap: 6 }"), registry=registry)
    assert net.forward(x=[[[[9]]]])["y"].item() == 6


def test_the_class_that_reads_a_block_that_is_present_is_preferred():
    class Stepped(Elementwise):
        type_name = "Step"

        def forward(self, bottom):
            return bottom.sign()

    class PowerParams(Params):
        shift: float

    class Shifted(Elementwise[PowerParams]):
        type_name = "Step"

        def forward(self, bottom):
            return bottom + self.params.shift

    registry = registry_with(Stepped, Shifted)
    assert result("Step", registry) == [-1, 1]
    assert result("Step", registry, "power_param { shift: 1 }") == [0, 10]


def test_a_leftover_block_is_ignored_only_if_it_is_a_known_one():
    assert result("ReLU", None, "prelu_param { anything: 1 }") == [0, 9]
    with pytest.raises(ParameterError, match='unknown field "leaky_param"'):
        result("ReLU", None, "leaky_param { }")


def test_a_field_of_the_old_format_is_told_its_new_place():
    with pytest.raises(ParameterError, match=r"net.prototxt:2: .*weight_decay is for the old.*param \{ decay_mult"):
        result("ReLU", None, "weight_decay: 0")


def test_a_python_layer_goes_to_a_class_of_its_name_and_imports_nothing():
    class Twice(Layer):
        def forward(self, bottom):
            return 2 * bottom

    block = 'python_param { module: "antigravity" layer: "Twice" }'
    assert result("Python", registry_with(Twice), block) == [-2, 18]
    with pytest.raises(CaffeError, match="runs the module that it names, so it must be allowed"):
        result("Python", Registry(), block)
    assert "antigravity" not in sys.modules


def test_a_third_party_s_trait_is_fused():
    class Halve(Elementwise):
        def forward(self, bottom):
            return bottom / 2

        def trait(self, rank):
            return ChannelAffine(0.5)

    lines = (feed("x", 1, 1, 1, 1), layer("Convolution", "c", "x", settings=CONVOLUTION), layer("Halve", "y", "c"))
    net, steps = net_of(*lines, registry=registry_with(Halve)), []
    with net.watch(lambda step, tops: steps.append([node.name for node in step.nodes])):
        assert net.forward(x=[[[[9]]]])["y"].item() == 9
    assert steps == [["c", "y"]]


def test_a_plugin_can_add_a_filler():
    class Plugin:
        @hookimpl
        def caffe_fillers(self):
            return {"ramp": lambda blob, filler: blob.copy_(blob.new_tensor([1, 2]) * filler.value)}

    block = 'bias_param { axis: 0 filler { type: "ramp" value: 10 } }'
    assert result("Bias", registry_with(Plugin()), block) == [9, 29]
    assert result("Bias", copy.deepcopy(registry_with(Plugin())), block) == [9, 29]


def test_a_pickled_registry_keeps_a_module_that_was_added(install):
    install("added", "Unrelated", NEGATE)
    registry = registry_with(__import__("added"))
    assert result("Negate", pickle.loads(pickle.dumps(registry))) == [1, -9]


def test_a_class_that_is_defined_and_added_again_replaces_the_earlier_one():
    registry = Registry()
    for factor in (2, 3):

        class Times(Layer):
            def forward(self, bottom, factor=factor):
                return factor * bottom

        registry.add(Times)
        registry.add(Times)
        assert result("Times", registry) == [-factor, 9 * factor]
