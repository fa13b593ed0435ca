"""The least set of packages that a net needs, whether or not they are installed."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

import importlib_metadata

from caffe_core.errors import MissingLayerError, Problems
from caffe_core.formats.definition import LayerDefinition, read_definition
from caffe_core.formats.files import StrPath
from caffe_core.formats.message import Message
from caffe_core.layer import Phase
from caffe_core.net.filter import State, filter_layers
from caffe_core.registry import catalogue
from caffe_core.registry.discovery import name_key
from caffe_core.registry.matching import candidates_for, choose, keys_in, type_names
from caffe_core.registry.missing import missing_types
from caffe_core.registry.registry import Registry, default_registry


def requirements(
    prototxt: StrPath | Message,
    *,
    phase: Phase = "test",
    level: int = 0,
    stages: Collection[str] = (),
    registry: Registry | None = None,
) -> dict[str, list[str]]:
    """The types that the net takes from each distribution. One that only another needs is listed with none."""
    registry, problems = registry or default_registry(), Problems()
    types: dict[str, set[str]] = defaultdict(set, {"caffe-core": set()})
    unknown = []
    for layer in filter_layers(read_definition(prototxt, problems), State(phase, level, stages), problems):
        with problems.at(layer.place):
            if provider := _installed_provider(layer, registry) or _catalogued_provider(layer):
                types[provider[0]].add(provider[1])
            elif not candidates_for(layer, registry):
                unknown.append(layer)
    if unknown:
        problems.append(missing_types(unknown, registry))
    problems.raise_any()
    plugins = {name_key(name): name for name in (*catalogue.packages(), *(o.distribution for o in registry.offers()))}
    pending = list(types)
    while pending:
        for needed in map(plugins.get, map(name_key, _dependencies(pending.pop()))):
            if needed and needed not in types:
                types[needed] = set()
                pending.append(needed)
    return {distribution: sorted(names) for distribution, names in types.items()}


def _dependencies(distribution: str) -> list[str]:
    """The names of what a package requires, without its extras."""
    if package := catalogue.packages().get(distribution):
        return package.requires
    declared = importlib_metadata.requires(distribution) or ()
    return [re.split(r"[^\w.-]", each)[0] for each in declared if "extra" not in each.partition(";")[2]]


def _installed_provider(layer: LayerDefinition, registry: Registry) -> tuple[str, str] | None:
    if candidates := candidates_for(layer, registry):
        with suppress(MissingLayerError):  # a field is meant for a package that is not installed
            if offer := candidates.offers.get(choose(layer, candidates).layer_class):
                return offer.distribution, offer.name
    return None


def _catalogued_provider(layer: LayerDefinition) -> tuple[str, str] | None:
    for name in type_names(layer):
        if package := catalogue.best_provider(name, keys_in(layer)):
            return package.distribution, name
    return None
