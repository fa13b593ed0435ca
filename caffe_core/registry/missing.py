"""The error for layer types that a net needs and the registry lacks."""

from collections.abc import Sequence

from caffe_core.errors import MissingLayerError, Place, did_you_mean, quote
from caffe_core.formats.definition import LayerDefinition
from caffe_core.registry import catalogue
from caffe_core.registry.discovery import name_key
from caffe_core.registry.install import install_advice, is_installed
from caffe_core.registry.matching import keys_in, type_names
from caffe_core.registry.registry import Registry

MOST_LISTED = 100


def missing_types(layers: Sequence[LayerDefinition], registry: Registry) -> MissingLayerError:
    """One error that lists each type with its first use, and one command that installs all it can."""
    first_uses = {name_key(type_names(layer)[0]): layer for layer in reversed(layers)}
    listed = sorted(first_uses.values(), key=lambda layer: layer.place.line or 0)[:MOST_LISTED]
    facts, to_install = zip(*(_explain(layer, registry) for layer in listed), strict=True)
    advice = f"\n{install_advice(filter(None, to_install))}" if any(to_install) else ""
    if len(listed) == 1:
        return MissingLayerError(facts[0] + advice, listed[0].place)
    lines = "".join(f"\n  {layer.place}: {fact}" for layer, fact in zip(listed, facts, strict=True))
    return MissingLayerError(
        f"{len(first_uses):,} layer types are missing:{lines}{advice}", Place(layers[0].place.file)
    )


def _explain(layer: LayerDefinition, registry: Registry) -> tuple[str, str | None]:
    """Why the layer has no class, and which of our packages would give it one."""
    for name in type_names(layer):
        if registry.withholds(name):
            return f"type {quote(name)} is installed, but this registry is limited to other types", None
        if providers := catalogue.providers(name):
            package = max(providers, key=lambda each: len(keys_in(layer) & set(each.keys_of(name) or ())))
            fact = f"type {quote(name)} is in {package.distribution}"
            if is_installed(package.distribution):
                fact += ", whose installed version lacks it"
            return fact, package.distribution
    ours = (name for package in catalogue.packages().values() for name in package.types)
    hint = did_you_mean(layer.fields.type, [*registry.layer_types(), *ours])
    return f"unknown type {quote(layer.fields.type)}{hint or '; install or write a plugin that provides it'}", None
