"""Cuts packages down to some layer types: their modules, what those import, and what that requires."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib import metadata
from importlib.util import resolve_name

from caffe_cli.shipping.installed import installed_wheel
from caffe_cli.shipping.wheels import Wheel
from caffe_core import Offer, Registry

CORE = "caffe-core"


def cut(chosen: Collection[Offer], registry: Registry) -> list[Wheel]:
    """A wheel for each package that offers one of `chosen`, and for each plugin that their modules import from."""
    owners = {_root(offer.module): offer.distribution for offer in registry.offers() if offer.distribution != CORE}
    whole = cache(installed_wheel)
    reached: set[str] = set()
    pending = [offer.module for offer in chosen]
    while pending:
        if (module := pending.pop()) not in reached and (owner := owners.get(_root(module))):
            reached.add(module)
            pending += [module.rpartition(".")[0], *_imports(module, whole(owner).files)]
    providers = {**metadata.packages_distributions(), **{root: [owner] for root, owner in owners.items()}}
    concerned = sorted({owners[_root(module)] for module in reached})
    # pip would look on an index for a plugin that is required and not delivered.
    left_out = {_key(name) for name in owners.values() if name not in concerned}
    wheels = (_cut_down(whole(name), chosen, reached, providers) for name in concerned)
    return [_without(wheel, left_out).marked("subset") for wheel in wheels]


def _cut_down(
    wheel: Wheel, chosen: Collection[Offer], reached: Collection[str], providers: Mapping[str, list[str]]
) -> Wheel:
    def needed_by(modules: Iterable[str]) -> set[str]:
        roots = {_root(imported) for module in modules for imported in _imports(module, wheel.files)}
        return {_key(name) for root in roots for name in providers.get(root, ())}

    modules = {name: _module_of(name) for name in wheel.files if name.endswith(".py")}
    files = {name: data for name, data in wheel.files.items() if name not in modules or modules[name] in reached}
    # A requirement that no module imports is there for some other reason, and stays.
    spare = needed_by(modules.values()) - needed_by(module for module in modules.values() if module in reached)
    layers = {offer.name: offer.module for offer in chosen if offer.distribution == wheel.name}
    return _without(replace(wheel, files=files, entry_points={"caffe_core.layers": layers}), spare)


def _without(wheel: Wheel, spare: Collection[str]) -> Wheel:
    return replace(wheel, requires=[each for each in wheel.requires if _key(each) not in spare])


def _imports(module: str, files: Mapping[str, bytes]) -> Iterator[str]:
    """Every name that an import statement anywhere in the module could mean as a module."""
    stem = module.replace(".", "/")
    for name, package in ((f"{stem}.py", module.rpartition(".")[0]), (f"{stem}/__init__.py", module)):
        for node in ast.walk(ast.parse(files.get(name, b""))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _module_of(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _root(module: str) -> str:
    return module.partition(".")[0]


def _key(requirement: str) -> str:
    """The normalised name that a requirement starts with."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()
