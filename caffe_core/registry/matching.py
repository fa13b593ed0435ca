"""Picks the class for a layer among those that offer its type, since forks gave one name to different layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from sys import maxsize

from caffe_core.describe import count_text, keys_read_by
from caffe_core.errors import (
    AmbiguousLayerError,
    BrokenPluginError,
    CaffeError,
    MissingLayerError,
    ParameterError,
    Problems,
    WiringError,
    did_you_mean,
    quote_all,
)
from caffe_core.formats.binding import bind, unknown_field
from caffe_core.formats.definition import LayerDefinition, LayerFields
from caffe_core.formats.message import Entry, Message
from caffe_core.formats.upgrade import V1_PARAM_LISTS
from caffe_core.layer import LayerClass
from caffe_core.params import Blocks, Params
from caffe_core.registry import catalogue
from caffe_core.registry.discovery import name_key
from caffe_core.registry.install import install_advice, is_installed
from caffe_core.registry.registry import HOW_TO_CHOOSE, Candidates, Registry

_MOST_COMPARED = 5


@dataclass
class Match:
    """How well one class fits a layer."""

    layer_class: LayerClass
    params: Params | None
    problems: Problems
    arity_fits: bool
    unread: int

    @property
    def is_perfect(self) -> bool:
        return not self.problems and not self.unread


def type_names(layer: LayerDefinition) -> list[str]:
    """The names to look a layer up under. A Python layer's class comes first: a plugin may stand in for it."""
    written = layer.fields.type
    if written.lower() == "python":
        classes = filter(None, (block.text("layer") for block in layer.blocks.blocks("python_param")))
        return [*filter(_may_stand_in, classes), written]
    return ["SoftmaxWithLoss" if name_key(written) == "softmaxloss" else written]


def _may_stand_in(class_name: str) -> bool:
    """A user's class may well be called Accuracy, and then does not mean ours."""
    return all("python_param" in (package.keys_of(class_name) or ()) for package in catalogue.providers(class_name))


def keys_in(layer: LayerDefinition) -> set[str]:
    """The layer's blocks and their fields, as the catalogue writes them."""
    keys = {entry.name for entry in layer.blocks.entries}
    for name, block, _ in layer.blocks.entries:
        if isinstance(block, Message):
            keys.update(f"{name}.{entry.name}" for entry in block.entries)
    return keys


def candidates_for(layer: LayerDefinition, registry: Registry) -> Candidates | None:
    """Those of the layer's type. A stand-in that does not fit a Python layer leaves it to the type `Python`."""
    *stand_ins, own = type_names(layer)
    unfit = None
    for found in map(registry.candidates, stand_ins):
        if found.broken or any(not _match(layer, each).problems for each in found.classes):
            return found
        unfit = found if found.classes else unfit
    found = registry.candidates(own)
    return found if found.classes or found.broken else unfit


def choose(layer: LayerDefinition, candidates: Candidates) -> Match:
    """The class that fits, with the layer's validated parameters. Otherwise raises the nearest one's error."""
    matches = _matches(layer, candidates.classes)
    if len(matches) == 1 and matches[0].is_perfect:
        return matches[0]
    fitting = [match for match in matches if not match.problems]
    fewest_unread = min((match.unread for match in fitting), default=maxsize)
    if fewest_unread:  # something in the layer may be meant for a class that is not at hand
        for error in candidates.broken:
            raise BrokenPluginError(error.fact) from error.__cause__
        _refuse_if_meant_for_another_package(layer, matches)
    if not fitting:
        nearest = min(matches, key=partial(_distance, layer))
        raise CaffeError.of_all(nearest.problems)
    best = [match for match in fitting if match.unread == fewest_unread]
    classes = [match.layer_class for match in best]
    best = [match for match in best if not any(base in classes for base in match.layer_class.__mro__[1:])]
    if len(best) > 1:
        names = " and ".join(_full_name(match.layer_class, candidates) for match in best)
        raise AmbiguousLayerError(f"{names} both fit this {layer.fields.type}; {HOW_TO_CHOOSE}")
    return best[0]


def _matches(layer: LayerDefinition, classes: list[LayerClass]) -> list[Match]:
    """A subclass is not tried once its base fits perfectly, since the base would be preferred."""
    matches: list[Match] = []
    for layer_class in sorted(classes, key=lambda each: len(each.__mro__)):
        if not any(match.is_perfect and issubclass(layer_class, match.layer_class) for match in matches):
            matches.append(_match(layer, layer_class))
    return matches


def _full_name(layer_class: LayerClass, candidates: Candidates) -> str:
    offer = candidates.offers.get(layer_class)
    return f"{layer_class.__module__}.{layer_class.__name__}" + (f" (in {offer.distribution})" if offer else "")


def _distance(layer: LayerDefinition, match: Match) -> tuple[int, ...]:
    """A field that the class lacks counts for less if it looks like a misspelling of one that it has."""
    fields = {key.rpartition(".")[2] for key in keys_read_by(match.layer_class)}
    lacked = sorted({key.rpartition(".")[2] for key in keys_in(layer)} - fields)
    strangeness = 2 * len(lacked) - sum(bool(did_you_mean(name, fields)) for name in lacked[:_MOST_COMPARED])
    return match.unread, not match.arity_fits, strangeness, len(match.problems), len(match.layer_class.__mro__)


def _match(layer: LayerDefinition, layer_class: LayerClass) -> Match:
    problems, blocks, params = Problems(), layer_class.blocks(), None
    with problems.at(layer.place):
        _check_count(layer_class, "bottom", layer.fields.bottom, layer_class.bottoms)
        if layer.fields.top or not layer_class.is_loss():
            _check_count(layer_class, "top", layer.fields.top, layer_class.tops)
    arity_fits = not problems
    unread = layer.blocks.without(blocks).entries
    for entry in unread:
        if entry.name not in catalogue.known_blocks():
            problems.note(_unknown(entry.name, blocks).at(layer.blocks.place_of(entry)), layer.place)
    with problems.at(layer.place):
        params = _bind_params(layer_class.params_type, layer.blocks.only(blocks))
    return Match(layer_class, params, problems, arity_fits, len(unread))


def _unknown(name: str, blocks: Mapping[str, object]) -> ParameterError:
    if name in V1_PARAM_LISTS:
        return ParameterError(f'{name} is for the old "layers" blocks; write param {{ {V1_PARAM_LISTS[name]}: ... }}')
    return unknown_field(name, {**dict.fromkeys(LayerFields.model_fields), **blocks})


def _bind_params(model: type[Params], present: Message) -> Params:
    if issubclass(model, Blocks):
        return bind(model, present)
    entries = present.entries or (Entry(model.block, present, present.line or 0),)
    bound = [bind(model, entry.value, model.block) for entry in entries if isinstance(entry.value, Message)]
    if len(bound) < len(entries) or any(other != bound[0] for other in bound[1:]):
        raise ParameterError(f"write {model.block} once, as a block", present.place_of(entries[-1]))
    return bound[0]


def _check_count(layer_class: LayerClass, kind: str, names: list[str], allowed: int | range) -> None:
    if len(names) in ([allowed] if isinstance(allowed, int) else allowed):
        return
    wanted = count_text(allowed)
    found = f"{len(names)}: {quote_all(names)}" if names else "none"
    plural = "" if wanted in ("1", "at least 1") else "s"
    raise WiringError(f"{layer_class.type_name} takes {wanted} {kind}{plural}, but has {found}")


def _refuse_if_meant_for_another_package(layer: LayerDefinition, matches: list[Match]) -> None:
    """Raises if one of our packages that is not installed reads a key of the layer that nothing here does."""
    unread = keys_in(layer).difference(*(keys_read_by(match.layer_class) for match in matches))
    name = matches[0].layer_class.type_name
    for package in catalogue.providers(name):
        if (keys := unread.intersection(package.keys_of(name) or ())) and not is_installed(package.distribution):
            raise MissingLayerError(
                f"{name} with {min(keys)} is in {package.distribution}\n{install_advice([package.distribution])}"
            )
