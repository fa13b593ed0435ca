"""MyCaffe's relabelling."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Elementwise, LayerClass, ParameterError, Params, hookimpl, quote


class LabelMappingParams(Params):
    block: ClassVar[str] = "labelmapping_param"

    mapping: list[str] = Field([], description='A label and what it becomes, as in "3->0".')


class LabelMapping(Elementwise[LabelMappingParams]):
    """Replaces labels, all at once, so two can be swapped. The rest stay as they are. It passes no gradient."""

    def setup(self) -> None:
        self.mapping: dict[int, int] = {}
        for text in self.params.mapping:
            if not (match := re.fullmatch(r"\s*(-?\d{1,7})\s*->\s*(-?\d{1,7})\s*", text)):
                raise ParameterError(f'a mapping is two integers with an arrow, as in "3->0", not {quote(text)}')
            old, new = map(int, match.groups())
            if self.mapping.setdefault(old, new) != new:
                raise ParameterError(f"label {old} is mapped to both {self.mapping[old]} and {new}")
        pairs = torch.tensor(sorted(self.mapping.items()), dtype=torch.float32, device=self.context.device)
        self._old, self._new = pairs.reshape(-1, 2).T.contiguous()

    def forward(self, labels: Tensor) -> Tensor:
        labels = labels.detach().contiguous()
        if not self.mapping:
            return labels
        nearest = torch.searchsorted(self._old, labels).clamp(max=len(self.mapping) - 1)
        return torch.where(self._old[nearest] == labels, self._new[nearest], labels)

    def mapped_counts(self, label_counts: Mapping[int, int]) -> Counter[int]:
        """A data layer's `label_counts` as the layers after this one have seen them."""
        counts: Counter[int] = Counter()
        for label, served in label_counts.items():
            counts[self.mapping.get(label, label)] += served
        return counts


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [LabelMapping]
