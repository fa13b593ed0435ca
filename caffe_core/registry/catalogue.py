"""What this project's own packages provide, installed or not, so that an error can name the one to install.

`scripts/update_catalogue.py` writes catalogue.json from the packages.
"""

import json
from collections.abc import Set
from dataclasses import dataclass
from functools import cache
from importlib import resources

from caffe_core.registry.discovery import name_key

# BVLC Caffe lets any layer carry any of its blocks, and real files are full of leftovers.
_BVLC_BLOCKS = """accuracy argmax batch_norm bias clip concat contrastive_loss convolution crop data dropout
    dummy_data eltwise elu embed exp flatten hdf5_data hdf5_output hinge_loss image_data infogain_loss
    inner_product input log loss lrn memory_data mvn parameter pooling power prelu python recurrent reduction relu
    reshape scale sigmoid slice softmax spp swish tanh threshold tile transform window_data""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Package:
    distribution: str
    folder: str
    """Where its source is, from the root of the repository."""
    requires: list[str]
    """The other plugins of ours that it needs."""
    types: dict[str, list[str]]
    """For each layer type, the keys that it reads: `block` and `block.field`."""

    def keys_of(self, type_name: str) -> list[str] | None:
        return next((keys for name, keys in self.types.items() if name_key(name) == name_key(type_name)), None)


@cache
def packages() -> dict[str, Package]:
    listed = json.loads(resources.files(__package__).joinpath("catalogue.json").read_text(encoding="utf-8"))
    return {name: Package(name, **facts) for name, facts in listed.items()}


def providers(type_name: str) -> list[Package]:
    """The packages that offer a type, each after those that it needs."""
    found = [package for package in packages().values() if package.keys_of(type_name) is not None]
    return sorted(found, key=lambda package: len(package.requires))


def best_provider(type_name: str, keys: Set[str]) -> Package | None:
    """The smallest package among those that read the most of a layer's keys."""
    return max(providers(type_name), key=lambda each: len(keys & set(each.keys_of(type_name) or ())), default=None)


@cache
def known_blocks() -> frozenset[str]:
    ours = (key for package in packages().values() for keys in package.types.values() for key in keys)
    return frozenset({f"{name}_param" for name in _BVLC_BLOCKS} | {key for key in ours if key.endswith("_param")})
