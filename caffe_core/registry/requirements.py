"""The least set of packages that a net needs, whether or not they are installed."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from caffe_core.errors import MissingLayerError, Problems
from caffe_core.formats.definition import LayerDefinition, read_definition
from caffe_core.formats.files import StrPath
from caffe_core.formats.message import Message
from caffe_core.layer import Phase
from caffe_core.net.filter import State, filter_layers
from caffe_core.registry import catalogue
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
    for package in filter(None, map(catalogue.packages().get, list(types))):
        for sibling in package.requires:
            types.setdefault(sibling, set())
    return {distribution: sorted(names) for distribution, names in types.items()}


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
