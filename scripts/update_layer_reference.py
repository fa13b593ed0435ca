"""Writes docs/layers.md from this repository's layers, which must be installed: `make catalogue`."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from caffe_core import LayerClass, Registry, count_text, describe_blocks
from caffe_core.registry import catalogue

REFERENCE = Path(__file__).parents[1] / "docs/layers.md"

INTRODUCTION = """\
# Layers

<!-- Written by scripts/update_layer_reference.py from the layers' docstrings and parameter models. -->

`caffe layers TYPE` prints the same for any installed type, and `caffe layers TYPE --schema` gives its JSON Schema.
Where several classes share a type, [forks.md](forks.md) says which one a layer gets. An empty default means that the
field may be left out.
"""


def reference() -> str:
    registry = Registry(distributions=catalogue.packages())
    offers = registry.layer_offers()
    lines = [INTRODUCTION, "| Package | Types |", "| --- | --- |"]
    for package in sorted({offer.distribution for offer in offers}):
        links = (f"[{offer.name}](#{offer.name.lower()})" for offer in offers if offer.distribution == package)
        lines.append(f"| {package} | {', '.join(links)} |")
    for name in registry.layer_types():
        lines += ["", f"## {name}"]
        offered = registry.candidates(name).offers
        for layer in sorted(offered, key=lambda each: (len(each.__mro__), each.__module__)):
            lines += _section(layer, offered[layer].distribution, [base for base in layer.__mro__ if base in offered])
    return "\n".join(lines) + "\n"


def _section(layer: LayerClass, package: str, line: list[LayerClass]) -> Iterator[str]:
    """`line` is the class and those of its bases that offer the same type, whose fields are not listed again."""
    yield f"\n**{package}.** Bottoms: {count_text(layer.bottoms)}. Tops: {count_text(layer.tops)}."
    yield f"\n{inspect.getdoc(layer)}"
    inherited = [field for base in line[1:] for fields in describe_blocks(base).values() for field in fields]
    for block, fields in describe_blocks(layer).items():
        yield f"\n| `{block}`{', besides the above' if inherited else ''} | Type | Default | Meaning |"
        yield "| --- | --- | --- | --- |"
        for field in fields:
            if field not in inherited:
                cells = (f"`{field.name}`", field.kind, field.default, field.description)
                yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    REFERENCE.write_text(reference(), encoding="utf-8")
