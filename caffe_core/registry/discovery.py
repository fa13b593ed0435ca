"""What is installed, from packages' metadata alone."""

from dataclasses import dataclass

import importlib_metadata

GROUPS = ("caffe_core.layers", "caffe_core.fillers", "caffe_core.commands", "caffe_core.models")
LAYERS, FILLERS, COMMANDS, MODELS = GROUPS


def name_key(name: str) -> str:
    """Names match without regard to case, dashes or underscores: `INNER_PRODUCT` is `InnerProduct`."""
    return name.replace("_", "").replace("-", "").lower()


@dataclass(frozen=True)
class Offer:
    """An entry point: a name that a module of some distribution says it provides."""

    group: str
    name: str
    module: str
    distribution: str
    version: str

    @property
    def kind(self) -> str:
        """layers, fillers, commands or models."""
        return self.group.rpartition(".")[2]

    @property
    def hook(self) -> str:
        """The hook through which the module gives what it offers."""
        return f"caffe_{self.kind}"


def installed_offers() -> list[Offer]:
    entry_points = importlib_metadata.entry_points()
    found = [entry for group in GROUPS for entry in entry_points.select(group=group)]
    # Each reading of a distribution's name or version would parse its metadata again.
    metadata = {source: source.metadata for source in {entry.dist for entry in found} if source}
    sources = {source: (fields["Name"], fields["Version"]) for source, fields in metadata.items()}
    return [Offer(entry.group, entry.name, entry.module, *sources[entry.dist]) for entry in found if entry.dist]
