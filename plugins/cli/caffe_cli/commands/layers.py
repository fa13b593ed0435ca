"""`caffe layers`."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Annotated

from typer import Argument, Option

import caffe_core
from caffe_cli import terminal
from caffe_core import CaffeError, ParameterError, Registry, hookimpl


def layers(
    type_name: Annotated[str | None, Argument(metavar="[TYPE]", help="A type to describe.", show_default=False)] = None,
    schema: Annotated[bool, Option("--schema", help="Print the JSON Schema of the type's blocks instead.")] = False,
) -> None:
    """List the installed layer types, or describe one: its fields, defaults and documentation."""
    registry = Registry()
    if type_name is None:
        if schema:
            raise ParameterError("--schema needs a type, as in: caffe layers Convolution --schema")
        rows = [(offer.name, offer.distribution, offer.version) for offer in registry.layer_offers()]
        terminal.table(("Type", "Package", "Version"), rows)
        return
    candidates = registry.candidates(type_name)
    if not candidates.classes and not candidates.broken:
        raise caffe_core.missing_type(type_name, registry)
    if schema and candidates.classes:
        print(json.dumps(caffe_core.json_schema(candidates.classes), indent=2))
    for number, layer in enumerate([] if schema else candidates.classes):
        if number:
            terminal.show()
        _describe(layer)
    if candidates.broken:
        raise CaffeError.of_all(candidates.broken)


def _describe(layer: caffe_core.LayerClass) -> None:
    terminal.show(f"{layer.type_name} ({layer.__module__})", style="bold")
    terminal.show(f"\n{inspect.getdoc(layer)}\n")
    terminal.show(f"Bottoms: {caffe_core.count_text(layer.bottoms)}. Tops: {caffe_core.count_text(layer.tops)}.")
    for block, fields in caffe_core.describe_blocks(layer).items():
        terminal.show()
        rows = [(f"  {field.name}", field.kind, field.default, field.description) for field in fields]
        terminal.table((block, "Type", "Default", "Meaning"), rows)


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"layers": layers}
