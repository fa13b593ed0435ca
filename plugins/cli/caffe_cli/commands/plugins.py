"""`caffe plugins`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import typer

from caffe_cli import terminal
from caffe_core import Offer, Place, Problems, Registry, hookimpl

_MOST_NAMED = 3


def plugins() -> None:
    """Load every installed plugin, and list what each package offers, what is broken, and why."""
    registry, problems, broken = Registry(), Problems(), Counter[str]()
    packages: dict[str, list[Offer]] = defaultdict(list)
    for offer in registry.offers():
        packages[offer.distribution].append(offer)
        known = len(problems)
        with problems.at(Place()):
            registry.verify(offer)
        broken[offer.distribution] += len(problems) - known
    rows = [
        (name, offers[0].version, f"{broken[name]} broken" if broken[name] else "ok", _summary(offers))
        for name, offers in sorted(packages.items())
    ]
    terminal.table(("Package", "Version", "State", "Offers"), rows)
    for problem in problems:
        terminal.report(problem)
    if problems:
        raise typer.Exit(1)


def _summary(offers: list[Offer]) -> str:
    kinds = {offer.kind: [each.name for each in offers if each.kind == offer.kind] for offer in offers}
    return "; ".join(
        f"{len(names)} {kind}" if len(names) > _MOST_NAMED else f"{kind}: {', '.join(names)}"
        for kind, names in kinds.items()
    )


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"plugins": plugins}
