import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from caffe_binary_hash.binary_hash import BinaryHash, BinaryHashParams
from caffe_core import CaffeError, Context, InputError, Registry
from caffe_core.testing import check_layer
from tests.building import feed, layer, net_of

CLASSES, DEPTH, POOL, TOP = 4, 5, 9, 4
SHAPES = {"scores": (CLASSES,), "coarse": (2, 5), "fine": (6,), "label": ()}


def hash_net(settings="", bottoms="scores coarse fine label", **options):
    sizes = {"cache_depth": DEPTH, "pool_size": POOL, "top_k": TOP}
    sizes = " ".join(f"{name}: {size}" for name, size in sizes.items() if name not in settings)
    inputs = [feed(name, 3, *shape) for name, shape in SHAPES.items()]
    hashing = layer("BinaryHash", "hash", bottoms, "out neighbours", f"binaryhash_param {{ {sizes} {settings} }}")
    registry = Registry(distributions=["caffe-core", "caffe-binary-hash"])
    return net_of("force_backward: true", *inputs, hashing, registry=registry, **options)


def batch(labels):
    """Features in quarters of their range, so that every distance is exact and many are equal."""
    fed = {name: torch.randint(5, (len(labels), *shape)).float() for name, shape in SHAPES.items()}
    for name in ("coarse", "fine"):
        fed[name].flatten(1)[:, :2] = torch.tensor([0.0, 4])
        fed[name] = 2 * fed[name] - 3
    return fed | {"label": torch.tensor(labels).float()}


def normalised(values):
    values = values.numpy().ravel()
    return (values - values.min()) / (np.ptp(values) or 1)


class BruteForce:
    """The definition, a sample at a time."""

    def __init__(self, first="HAMMING", second="EUCLIDEAN", selection="MINIMUM_DISTANCE", threshold=0.5):
        self.kinds, self.selection, self.threshold = {"coarse": first, "fine": second}, selection, threshold
        self.caches, self.written = {"coarse": {}, "fine": {}}, Counter()

    def train(self, fed):
        for sample, label in enumerate(fed["label"].int().tolist()):
            for name, cache in self.caches.items():
                cache[label * DEPTH + self.written[label] % DEPTH] = normalised(fed[name][sample])
            self.written[label] += 1

    def ranked(self, name, values, rows):
        def distance(a, b):
            differing = ((a > self.threshold) != (b > self.threshold)).sum()
            return differing if self.kinds[name] == "HAMMING" else np.sqrt(((a - b) ** 2).sum())

        return sorted((distance(normalised(values), self.caches[name][row]), row) for row in rows)

    def test(self, scores, coarse, fine):
        pool = [row for _, row in self.ranked("coarse", coarse, range(CLASSES * DEPTH))[:POOL]]
        neighbours = [(row // DEPTH, distance) for distance, row in self.ranked("fine", fine, pool)[:TOP]]
        labels = [label for label, _ in neighbours]
        chosen = labels[0] if self.selection == "MINIMUM_DISTANCE" else max(labels, key=labels.count)
        return scores.tolist() if scores[chosen] == scores.max() else np.eye(CLASSES)[chosen].tolist(), neighbours


def trained(settings="", **options):
    net, seen = hash_net(settings, phase="train", **options), []
    for labels in ([0] * 12 + [1, 2], torch.randint(CLASSES, (30,)).tolist(), [3, 2, 1] * 5):
        seen.append(batch(labels))
        net.forward(**seen[-1])
    return net, seen


@pytest.mark.parametrize("selection", ["MINIMUM_DISTANCE", "HIGHEST_VOTE"])
@pytest.mark.parametrize(("first", "second"), list(itertools.product(["HAMMING", "EUCLIDEAN"], repeat=2)))
@pytest.mark.parametrize("threshold", [0.5, 0.2])
def test_agrees_with_brute_force_through_saved_weights(first, second, selection, threshold, device, tmp_path):
    settings = f"dist_calc_pass1: {first} dist_calc_pass2: {second} selection_method: {selection}"
    settings += f" binary_threshold: {threshold}"
    (net, seen), definition = trained(settings, device=device), BruteForce(first, second, selection, threshold)
    for fed in seen:
        definition.train(fed)
    net.save_weights(tmp_path / "hash.caffemodel")
    fed = batch([0] * 40)
    fed["coarse"][0], fed["fine"][1] = 3, -2

    tops = hash_net(settings, "scores coarse fine", weights=tmp_path / "hash.caffemodel", device=device).forward(**fed)

    scores, neighbours = zip(*map(definition.test, fed["scores"], fed["coarse"], fed["fine"]), strict=True)
    assert tops["out"].tolist() == list(scores) != fed["scores"].tolist()
    np.testing.assert_allclose(tops["neighbours"].cpu(), neighbours, rtol=1e-6)
    assert net.params["hash"][2].data.tolist() == [definition.written[label] for label in range(CLASSES)]


def assert_passes_through(net, labels=(0, 1, 2)):
    fed = batch(labels)
    tops = net.forward(**fed)
    assert torch.equal(tops["out"], fed["scores"])
    assert torch.equal(tops["neighbours"], torch.full((len(labels), TOP, 2), -1.0))


def test_training_passes_scores_and_their_gradient_through():
    (net, _), diff = trained(), torch.randn(3, CLASSES)
    assert_passes_through(net)
    net.backward(out=diff)

    assert torch.equal(net.blobs["scores"].diff, diff)
    assert not any(blob.diff.any() for blob in (net.blobs["coarse"], net.blobs["fine"], *net.params["hash"]))


def test_the_search_starts_with_the_last_row_of_the_last_class():
    training, testing = hash_net(phase="train"), hash_net()
    testing.share_weights(training)
    training.forward(**batch([0, 1, 2] * 2 * DEPTH + [3] * (DEPTH - 1)))
    assert_passes_through(testing)
    training.forward(**batch([3]))
    assert testing.forward(**batch([0]))["neighbours"].min() >= 0
    assert testing.forward(**batch([]))["neighbours"].shape == (0, TOP, 2)


def test_enable_test_false_leaves_the_search_to_the_run_phase():
    testing, running = (hash_net("enable_test: false", phase=phase) for phase in ("test", "run"))
    for net in (testing, running):
        net.share_weights(trained()[0])
    assert_passes_through(testing)
    assert running.forward(**batch([0]))["neighbours"].min() >= 0


def test_the_first_passes_are_let_by_and_a_snapshot_knows_how_many_there_were():
    net, resumed = (hash_net("iteration_enable: 2", phase="train") for _ in range(2))
    net.forward(**batch([0]))
    resumed.graph.nodes[-1].layer.set_state(net.graph.nodes[-1].layer.get_state())
    for label in (1, 2, 3):
        resumed.forward(**batch([label]))
    assert resumed.params["hash"][2].data.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("phase", ["train", "test"])
def test_keeps_the_layer_contract(phase):
    text = 'type: "BinaryHash" binaryhash_param { cache_depth: 1 pool_size: 3 top_k: 2 }'
    assert check_layer(text, (3, 4), (3, 2, 5), (3, 6), torch.tensor([3.0, 0, 3]), tops=2, phase=phase) is BinaryHash


@pytest.mark.parametrize("phase", ["train", "test"])
def test_reads_nothing_back_from_its_device(phase):
    hashing = BinaryHash(BinaryHashParams(selection_method="HIGHEST_VOTE"), Context(phase, bottoms=4, tops=2))
    bottoms = [(32, 10, 1, 1), (32, 70), (32, 3, 4), (32,)]
    shapes = [*bottoms, *(weight.shape for weight in hashing.weights(*bottoms))]
    tops = hashing.forward(*(torch.empty(shape, device="meta") for shape in shapes))
    assert [top.shape for top in tops] == hashing.reshape(*bottoms) == [(32, 10, 1, 1), (32, 5, 2)]


@pytest.mark.parametrize(
    ("settings", "bottoms", "message"),
    [
        ("enable_triplet_loss: true", "scores coarse fine label", "not the gradient of a loss"),
        ("top_k: 10", "scores coarse fine label", r"top_k \(10\) must not exceed pool_size \(9\)"),
        ("pool_size: 21", "scores coarse fine label", r"cache_depth \(5\) for each of 4 classes"),
        ("", "scores coarse fine", "needs the labels"),
        ("", "coarse scores fine label", r"scores of shape \(samples, classes\), not \(3, 2, 5\)"),
        ("", "scores coarse label fine", "a label for each of 3 samples"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_layer(settings, bottoms, message):
    with pytest.raises(CaffeError, match=f'net.prototxt:6: layer "hash": .*{message}'):
        hash_net(settings, bottoms, phase="train")


def test_a_label_out_of_range_is_refused():
    with pytest.raises(InputError, match='layer "hash": label 4 is out of range'):
        hash_net(phase="train").forward(**batch([0, 4]))
