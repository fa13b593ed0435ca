"""The plugins that a net may use."""

from __future__ import annotations

import importlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pluggy

from caffe_core.errors import BrokenPluginError, ParameterError, UnknownNameError, did_you_mean, quote, quote_all
from caffe_core.registry import hookspecs
from caffe_core.registry.discovery import COMMANDS, FILLERS, GROUPS, LAYERS, MODELS, Offer, installed_offers, name_key

if TYPE_CHECKING:
    from caffe_core.fillers import Fill
    from caffe_core.layer import LayerClass
    from caffe_core.net.plan import Pass

HOW_TO_CHOOSE = "uninstall one, or pass registry=caffe_core.Registry(distributions=[...]) without it"


@dataclass
class Candidates:
    """The classes that offer one layer type, and the plugins that should but fail to load."""

    classes: list[LayerClass] = field(default_factory=list)
    broken: list[BrokenPluginError] = field(default_factory=list)
    offers: dict[LayerClass, Offer] = field(default_factory=dict)
    """Where each class comes from, unless it was added by hand."""


class Registry:
    """Everything installed, or only the given layer `types`, or only what the given `distributions` offer.

    A plugin is imported when a name that it offers is first asked for.
    """

    def __init__(self, *, types: Iterable[str] | None = None, distributions: Iterable[str] | None = None) -> None:
        self._types = None if types is None else _keys(types, "Input")
        self._distributions = None if distributions is None else _keys(distributions, "caffe-core")
        self._plugins = pluggy.PluginManager(hookspecs.PROJECT)
        self._plugins.add_hookspecs(hookspecs)
        self._added_plugins: list[object] = []
        self._added_layers: dict[tuple[str, str, str], LayerClass] = {}
        self._lock = threading.RLock()
        self.rescan()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same limits and additions, and loads its plugins anew. A module goes by its name."""
        plugins = [each.__name__ if isinstance(each, ModuleType) else each for each in self._added_plugins]
        added = [*plugins, *self._added_layers.values()]
        return partial(Registry, types=self._types, distributions=self._distributions), (), {"_added": added}

    def __setstate__(self, state: dict[str, list[object]]) -> None:
        for plugin in state["_added"]:
            self.add(importlib.import_module(plugin) if isinstance(plugin, str) else plugin)

    def rescan(self) -> None:
        """Looks again at what is installed."""
        offers: dict[tuple[str, str], list[Offer]] = defaultdict(list)
        for offer in installed_offers():
            offers[offer.group, name_key(offer.name)].append(offer)
        self._offers = dict(offers)
        self._candidates: dict[str, Candidates] = {}

    def add(self, plugin: object) -> None:
        """Adds a layer class, or a module or object that implements hooks, without installing anything.

        A class that is defined and added again, as in a notebook, replaces the earlier one.
        """
        with self._lock:
            if isinstance(plugin, type) and hasattr(plugin, "type_name"):
                layers: list[LayerClass] = [plugin]
            else:
                layers = [layer for layers in self._answers(plugin, "caffe_layers") for layer in layers]
                self._added_plugins.append(plugin)
            self._added_layers.update({(each.__module__, each.__qualname__, each.type_name): each for each in layers})
            self._candidates = {}

    def offers(self) -> list[Offer]:
        """Every entry point that this registry allows. Nothing is imported."""
        return [offer for group in GROUPS for offer in self._allowed(group)]

    def verify(self, offer: Offer) -> None:
        """Loads an entry point, and raises `BrokenPluginError` if it does not give what it offers."""
        if offer.group == LAYERS:
            self._layers_of(offer)
        elif offer.group == MODELS:
            self._manifest_of(offer)
        else:
            self._load(offer)

    def layer_offers(self) -> list[Offer]:
        """The installed layer types that this registry allows. Nothing is imported."""
        return sorted(self._allowed(LAYERS), key=lambda offer: (name_key(offer.name), offer.distribution))

    def layer_types(self) -> list[str]:
        """The names of the layer types that this registry can provide. Nothing is imported."""
        names = {offer.name for offer in self._allowed(LAYERS)}
        names.update(layer.type_name for layer in self._added_layers.values())
        return sorted(names, key=name_key)

    def withholds(self, type_name: str) -> bool:
        """Whether the type is installed, but outside this registry's limits."""
        return (LAYERS, name_key(type_name)) in self._offers and not self._allowed(LAYERS, type_name)

    def candidates(self, type_name: str) -> Candidates:
        """Loads the plugins that offer a layer type."""
        key = name_key(type_name)
        with self._lock:
            if key not in self._candidates:
                found = Candidates([layer for layer in self._added_layers.values() if name_key(layer.type_name) == key])
                for offer in self._allowed(LAYERS, type_name):
                    try:
                        new = [layer for layer in self._layers_of(offer) if layer not in found.classes]
                        found.classes += new
                        found.offers.update(dict.fromkeys(new, offer))
                    except BrokenPluginError as error:
                        found.broken.append(error)
                self._candidates[key] = found
            return self._candidates[key]

    def passes(self) -> list[Pass]:
        """The passes of the plugins loaded so far, in the order that they run."""
        with self._lock:
            offered = {each for passes in self._plugins.hook.caffe_passes() for each in passes}
        return sorted(offered, key=lambda each: (each.stage, each.name))

    def filler(self, type_name: str) -> Fill:
        from caffe_core.fillers import BUILT_IN

        if type_name in BUILT_IN:
            return BUILT_IN[type_name]
        key, fillers = name_key(type_name), dict(BUILT_IN)
        if key not in map(name_key, fillers):
            for offer in self._allowed(FILLERS, type_name):
                self._load(offer)
            for offered in self._plugins.hook.caffe_fillers():
                fillers.update(offered)
        for name, fill in fillers.items():
            if name_key(name) == key:
                return fill
        known = [*fillers, *(offer.name for offer in self._allowed(FILLERS))]
        hint = did_you_mean(type_name, known) or f"; the types are {', '.join(known)}"
        raise ParameterError(f"unknown filler type {quote(type_name)}{hint}")

    def commands(self) -> tuple[dict[str, Callable[..., object]], list[BrokenPluginError]]:
        """The subcommands of `caffe` by name, and the plugins whose commands fail to load."""
        commands, broken = {}, []
        for offer in self._allowed(COMMANDS):
            try:
                for offered in self._load(offer):
                    commands.update(offered)
            except BrokenPluginError as error:
                broken.append(error)
        return commands, broken

    def manifest(self, model: str) -> Path:
        """The manifest of a packaged model."""
        if not self._allowed(MODELS, model):
            self.rescan()
        match self._allowed(MODELS, model):
            case [offer]:
                return self._manifest_of(offer)
            case []:
                known = [offer.name for offer in self._allowed(MODELS)]
                hint = f"; there are {quote_all(known)}" if known else "; `caffe bundle` makes a package of a model"
                raise UnknownNameError(
                    f"no model named {quote(model)} is installed{did_you_mean(model, known) or hint}"
                )
            case several:
                names = " and ".join(offer.distribution for offer in several)
                raise ParameterError(f"{names} both offer the model {quote(model)}; {HOW_TO_CHOOSE}")

    def _allowed(self, group: str, name: str | None = None) -> list[Offer]:
        keys = [key for key in self._offers if key[0] == group] if name is None else [(group, name_key(name))]
        return [
            offer
            for key in keys
            if group != LAYERS or self._types is None or key[1] in self._types
            for offer in self._offers.get(key, ())
            if self._distributions is None or name_key(offer.distribution) in self._distributions
        ]

    def _layers_of(self, offer: Offer) -> list[LayerClass]:
        offered = (layer for layers in self._load(offer) for layer in layers)
        if fitting := [layer for layer in offered if name_key(layer.type_name) == name_key(offer.name)]:
            return fitting
        raise _unfulfilled(offer, "class")

    def _manifest_of(self, offer: Offer) -> Path:
        for offered in self._load(offer):
            for name, manifest in offered.items():
                if name_key(name) == name_key(offer.name):
                    return Path(manifest)
        raise _unfulfilled(offer, "model")

    def _load(self, offer: Offer) -> list[Any]:
        """Imports the offer's module, and returns its answer to the offer's hook."""
        try:
            return self._answers(importlib.import_module(offer.module), offer.hook)
        except Exception as error:
            raise BrokenPluginError(
                f"{offer.distribution} offers {offer.name}, but {offer.module} fails to load: "
                f"{type(error).__name__}: {error}"
            ) from error

    def _answers(self, plugin: object, hook: str) -> list[Any]:
        """Registers a plugin if it is new, and calls a hook of that plugin alone."""
        with self._lock:
            if not self._plugins.is_registered(plugin):
                self._plugins.register(plugin)
            answers: list[Any] = self._plugins.subset_hook_caller(hook, self._plugins.get_plugins() - {plugin})()
        return answers


def _keys(names: Iterable[str], always: str) -> set[str]:
    return {name_key(name) for name in [*([names] if isinstance(names, str) else names), always]}


def _unfulfilled(offer: Offer, what: str) -> BrokenPluginError:
    return BrokenPluginError(
        f"{offer.distribution} offers {offer.name}, but {offer.module}.{offer.hook}() returns no such {what}"
    )


@cache
def default_registry() -> Registry:
    """The registry of every net that is not given its own."""
    return Registry()
