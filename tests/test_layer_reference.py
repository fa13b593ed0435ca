from caffe_core import Registry, json_schema
from scripts.update_layer_reference import REFERENCE, reference


def test_the_reference_is_up_to_date():
    assert REFERENCE.read_text(encoding="utf-8") == reference(), "run scripts/update_layer_reference.py"


def test_every_type_has_a_schema_with_the_blocks_of_each_of_its_classes():
    registry = Registry()
    for name in registry.layer_types():
        for layer in registry.candidates(name).classes:
            assert set(json_schema([layer])["properties"]) == set(layer.blocks())
        assert json_schema(registry.candidates(name).classes)


def test_a_schema_holds_the_limits_and_what_is_required():
    schema = json_schema(Registry().candidates("Tile").classes)
    block = schema["$defs"]["TileParams"]
    assert (schema["required"], block["required"], block["additionalProperties"]) == (["tile_param"], ["tiles"], False)
    assert block["properties"]["tiles"]["exclusiveMinimum"] == 0
