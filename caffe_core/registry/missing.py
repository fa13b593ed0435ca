"""The error for layer types that a net needs and the registry lacks."""

from collections.abc import Sequence, Set

from caffe_core.errors import MissingLayerError, Place, did_you_mean, quote
from caffe_core.formats.definition import LayerDefinition
from caffe_core.registry import catalogue
from caffe_core.registry.discovery import name_key
from caffe_core.registry.install import install_advice, is_installed
from caffe_core.registry.matching import keys_in, type_names
from caffe_core.registry.registry import Registry

MOST_LISTED = 100


def missing_type(type_name: str, registry: Registry) -> MissingLayerError:
    """The error for a type that the registry lacks, with a command that installs it if it is one of ours."""
    fact, distribution = _explain([type_name], set(), registry)
    return MissingLayerError(fact + _advice([distribution]))


def missing_types(layers: Sequence[LayerDefinition], registry: Registry) -> MissingLayerError:
    """One error that lists each type with its first use, and one command that installs all it can."""
    first_uses = {name_key(type_names(layer)[0]): layer for layer in reversed(layers)}
    listed = sorted(first_uses.values(), key=lambda layer: layer.place.line or 0)[:MOST_LISTED]
    facts, distributions = zip(*(_explain(type_names(each), keys_in(each), registry) for each in listed), strict=True)
    if len(listed) == 1:
        return MissingLayerError(facts[0] + _advice(distributions), listed[0].place)
    lines = "".join(f"\n  {layer.place}: {fact}" for layer, fact in zip(listed, facts, strict=True))
    heading = f"{len(first_uses):,} layer types are missing:"
    return MissingLayerError(heading + lines + _advice(distributions), Place(listed[0].place.file))


def _explain(names: Sequence[str], keys: Set[str], registry: Registry) -> tuple[str, str | None]:
    """Why a layer with these keys has no class, and which of our packages would give it one."""
    for name in names:
        if registry.withholds(name):
            return f"type {quote(name)} is installed, but this registry is limited to other types", None
        if package := catalogue.best_provider(name, keys):
            fact = f"type {quote(name)} is in {package.distribution}"
            if is_installed(package.distribution):
                fact += ", whose installed version lacks it"
            return fact, package.distribution
    if name_key(names[-1]) == "python":
        return 'type "Python" runs the module that it names, so it must be allowed, as `import caffe` does', None
    ours = (name for package in catalogue.packages().values() for name in package.types)
    hint = did_you_mean(names[-1], [*registry.layer_types(), *ours])
    return f"unknown type {quote(names[-1])}{hint or '; install or write a plugin that provides it'}", None


def _advice(distributions: Sequence[str | None]) -> str:
    return f"\n{install_advice(filter(None, distributions))}" if any(distributions) else ""
