"""Second-guesses a classifier by searching among the features that it saw in training."""

import math
from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from caffe_binary_hash import bits, hamming
from caffe_binary_hash.ranking import rank
from caffe_core import (
    Layer,
    LayerClass,
    ParameterError,
    Params,
    Shape,
    ShapeError,
    Weight,
    WiringError,
    as_indices,
    between,
    hookimpl,
)

Distance = Literal["HAMMING", "EUCLIDEAN"]


class BinaryHashParams(Params):
    block = "binaryhash_param"

    cache_depth: int = Field(40, gt=0, description="The rows kept for each class.")
    pool_size: int = Field(20, gt=0, description="The candidates from the first pass.")
    top_k: int = Field(5, gt=0, description="The neighbours from the second pass.")
    binary_threshold: float = Field(0.5, description="A normalised value above it is a 1 bit.")
    dist_calc_pass1: Distance = Field("HAMMING", description="The distance between coarse features.")
    dist_calc_pass2: Distance = Field("EUCLIDEAN", description="The distance between fine features.")
    selection_method: Literal["MINIMUM_DISTANCE", "HIGHEST_VOTE"] = Field(
        "MINIMUM_DISTANCE", description="The nearest neighbour's label, or the commonest."
    )
    iteration_enable: int = Field(0, ge=0, description="The training passes to let by before caching starts.")
    enable_test: bool = Field(True, description="If false, the test phase passes scores through.")
    enable_debug: bool = Field(False, description="Accepted. The second top is the debug output.")
    enable_triplet_loss: bool = Field(False, description="Refused if true.")
    alpha: float = Field(0.1, description="The triplet loss's margin. Accepted, and has no effect.")


class BinaryHash(Layer[BinaryHashParams]):
    """From scores (N, L), coarse features, fine features and in training labels, gives scores (N, L).

    Training passes the scores through, and caches each class's latest features, mapped to 0..1 sample by sample.
    Once the caches are full, other phases take a pool of rows by the coarse features, rank it by the fine, and choose
    a label. If that is not the best score's, the row becomes one-hot. A second top (N, top_k, 2) holds each
    neighbour's label and distance, or -1 while no search runs.

    Blobs, never learned: the caches (L, cache_depth, D1) and (L, cache_depth, D2), and the rows written per class (L).
    After Lin et al., "Deep Learning of Binary Hash Codes for Fast Image Retrieval" (2015).
    """

    bottoms = between(3, 4)
    tops = between(1, 2)

    def setup(self) -> None:
        params = self.params
        if params.enable_triplet_loss:
            raise ParameterError("enable_triplet_loss is not supported: MyCaffe's update is not the gradient of a loss")
        if params.top_k > params.pool_size:
            raise ParameterError(f"top_k ({params.top_k}) must not exceed pool_size ({params.pool_size})")
        if self.context.training and self.context.bottoms < 4:
            raise WiringError("in the train phase it needs the labels as a fourth bottom")
        self.stateful = self.context.training
        self.passes = 0

    def reshape(self, scores: Shape, coarse: Shape, fine: Shape, labels: Shape = ()) -> list[Shape]:
        params = self.params
        if len(scores) < 2 or math.prod(scores[2:]) != 1:
            raise ShapeError(f"needs scores of shape (samples, classes), not {scores}")
        samples, classes = scores[:2]
        for name, shape in (("coarse", coarse), ("fine", fine)):
            if shape[:1] != (samples,) or 0 in shape[1:]:
                raise ShapeError(f"needs {name} features for each of {samples} samples, but they have shape {shape}")
        if self.context.training and math.prod(labels) != samples:
            raise ShapeError(f"needs a label for each of {samples} samples, but they have shape {labels}")
        if params.pool_size > params.cache_depth * classes:
            raise ShapeError(
                f"pool_size ({params.pool_size}) must not exceed the rows in the cache: "
                f"cache_depth ({params.cache_depth}) for each of {classes} classes"
            )
        return [scores, (samples, params.top_k, 2)][: self.context.tops]

    def weights(self, scores: Shape, coarse: Shape, fine: Shape, labels: Shape = ()) -> list[Weight]:
        caches = [(*scores[1:2], self.params.cache_depth, math.prod(shape[1:])) for shape in (coarse, fine)]
        return [Weight(shape, learned=False) for shape in (*caches, scores[1:2])]

    def forward(self, scores: Tensor, coarse: Tensor, fine: Tensor, *others: Tensor) -> list[Tensor]:
        params = self.params
        *labels, coarse_cache, fine_cache, written = others
        features = [_normalised(coarse), _normalised(fine)]
        caches = [coarse_cache.flatten(0, 1), fine_cache.flatten(0, 1)]
        neighbours = scores.new_full((len(scores), params.top_k, 2), -1)
        if self.context.training:
            if self.passes >= params.iteration_enable:
                self._cache(features, labels[0], caches, written)
            self.passes += 1
        elif params.enable_test or self.context.phase == "run":
            # Searching regardless, and choosing afterwards, saves a wait for the device.
            is_full = (written >= params.cache_depth).all()
            found, distances = self._search(*features, *caches)
            scores = torch.where(is_full, _overruled(scores, self._choose(found)), scores)
            neighbours = torch.where(is_full, torch.stack([found, distances], dim=2), neighbours)
        return [scores, neighbours][: self.context.tops]

    def get_state(self) -> dict[str, Tensor | int | float]:
        return {"passes": self.passes}

    def set_state(self, state: Mapping[str, Tensor | int | float]) -> None:
        self.passes = int(state.get("passes", 0))

    def _cache(self, features: list[Tensor], labels: Tensor, caches: list[Tensor], written: Tensor) -> None:
        depth, labels = self.params.cache_depth, as_indices(labels.flatten(), len(written), "label", self.context.place)
        of_class = labels[:, None] == torch.arange(len(written), device=labels.device)
        earlier = of_class.cumsum(0).gather(1, labels[:, None])[:, 0] - 1
        rows = labels * depth + (written[labels].long() + earlier) % depth
        # A batch may wrap round a class's rows. All that write to one row then write what the last of them has.
        samples = torch.arange(len(rows), device=rows.device)
        last = rows.new_zeros(len(written) * depth).scatter_reduce_(0, rows, samples, "amax")[rows]
        for cache, values in zip(caches, features, strict=True):
            cache.index_copy_(0, rows, values[last])
        written += of_class.sum(0)

    def _search(self, coarse: Tensor, fine: Tensor, coarse_cache: Tensor, fine_cache: Tensor) -> tuple[Tensor, Tensor]:
        """The neighbours' labels and distances."""
        params, threshold = self.params, self.params.binary_threshold
        if params.dist_calc_pass1 == "HAMMING":
            codes, queries = bits.pack(coarse_cache > threshold), bits.pack(coarse > threshold)
            _, pools = hamming.nearest(codes, queries, params.pool_size)
        else:
            every_row = torch.arange(len(coarse_cache), device=coarse.device).expand(len(coarse), -1)
            _, pools = rank(coarse_cache, coarse, every_row, params.pool_size)
        if params.dist_calc_pass2 == "HAMMING":
            fine_cache, fine = (fine_cache > threshold).float(), (fine > threshold).float()
        distances, rows = rank(fine_cache, fine, pools, params.top_k, 1 if params.dist_calc_pass2 == "HAMMING" else 2)
        return rows // params.cache_depth, distances

    def _choose(self, labels: Tensor) -> Tensor:
        """(N, 1), from the neighbours' labels, nearest first."""
        if self.params.selection_method == "MINIMUM_DISTANCE":
            return labels[:, :1]
        votes = (labels[:, :, None] == labels[:, None]).sum(2)
        return labels.gather(1, votes.argmax(1, keepdim=True))  # the first of equals, and so the nearest


def _normalised(features: Tensor) -> Tensor:
    rows = features.detach().reshape(len(features), math.prod(features.shape[1:]))
    least, most = rows.aminmax(dim=1, keepdim=True)
    return torch.where(most > least, (rows - least) / (most - least), 0)


def _overruled(scores: Tensor, chosen: Tensor) -> Tensor:
    rows = scores.flatten(1)
    agrees = rows.gather(1, chosen) == rows.amax(1, keepdim=True)
    return torch.where(agrees, rows, torch.zeros_like(rows).scatter_(1, chosen, 1)).reshape(scores.shape)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [BinaryHash]
