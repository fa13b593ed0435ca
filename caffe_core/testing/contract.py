"""What the net relies on in every layer: one function for each promise."""

import math
import tempfile
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core.layer import LayerClass, as_tuple
from caffe_core.registry.registry import Registry
from caffe_core.shapes import Shape
from caffe_core.testing.trial import Trial, seeded
from caffe_core.traits import Activation, ChannelAffine, Identity, Sum

_STEP = 1e-6


def check_layer(
    text: str,
    *bottoms: Tensor | Shape,
    tops: int = 1,
    phase: str = "test",
    gradients: bool = True,
    registry: Registry | None = None,
) -> LayerClass:
    """Raises `AssertionError` unless a layer keeps every promise below. Returns the class that was checked.

        check_layer('type: "Tile" tile_param { tiles: 2 }', (2, 3, 4, 5))

    Args:
        text: The inside of a `layer` block, without its name, bottoms and tops.
        bottoms: A shape stands for random values. A tensor is used as it is, as labels must be, and its gradient
            is checked only if it has `requires_grad`.
        gradients: False for a layer whose gradient is by design not that of its `forward`.
        registry: For a layer that is not installed; see `Registry.add`.
    """
    trial = Trial(text, bottoms, tops, phase, registry)
    for promise in PROMISES:
        if gradients or promise is not gradients_match_finite_differences:
            try:
                promise(trial)
            except Exception as error:
                raise AssertionError(f"{trial.layer.type_name} breaks a promise. {promise.__doc__}\n{error}") from error
    return type(trial.layer)


def shapes_are_as_declared(trial: Trial) -> None:
    """`forward` gives fp32 tops of the shapes that `reshape` declares, or of their ranks if it is `data_dependent`."""
    _require_shapes(trial, trial.run())


def inputs_are_untouched(trial: Trial) -> None:
    """`forward` changes no bottom and no weight, except the unlearned weights of a `stateful` layer."""
    inputs = trial.inputs()
    trial.run(inputs)
    free = [False] * len(trial.bottoms) + [trial.layer.stateful and not learned for learned in trial.learned]
    for index, (after, before) in enumerate(zip(inputs, trial.inputs(), strict=True)):
        _require(free[index] or after.equal(before), f"Argument {index} of forward was changed.")


def state_and_randomness_are_declared(trial: Trial) -> None:
    """A layer that draws random numbers is `random`; one whose second call differs is that or `stateful`."""
    layer = trial.new_layer()
    with seeded():
        generator = torch.get_rng_state()
        first = [top.clone() for top in as_tuple(layer.forward(*trial.inputs()))]
        _require(layer.random or generator.equal(torch.get_rng_state()), "It drew from torch's generator.")
    if not (layer.random or layer.stateful):
        _require_near(as_tuple(layer.forward(*trial.inputs())), first)


def any_memory_layout_serves(trial: Trial) -> None:
    """`forward` gives the same tops whatever the bottoms' memory layout."""
    for lay_out in (_channels_last, _reversed_with_gaps):
        tops = trial.run([*map(lay_out, trial.bottoms), *trial.inputs()[len(trial.bottoms) :]])
        if not trial.layer.random:  # torch draws in the order of memory
            _require_near(tops, trial.run())


def gradients_match_finite_differences(trial: Trial) -> None:
    """Autograd's gradients match finite differences, in fp64."""
    inputs = trial.inputs(dtype=torch.float64)

    def total(index: int, argument: Tensor) -> Tensor:
        """Every value of every top counts, each with a weight of its own."""
        tops = trial.run([argument if at == index else each.clone() for at, each in enumerate(inputs)])
        terms = (top.flatten() @ torch.arange(top.numel()).to(top).cos() for top in tops)
        return sum(terms, 0 * argument.sum())

    for index, argument in compress(enumerate(inputs), trial.differentiable):
        with seeded():
            direction = torch.randn_like(argument)
        leaf = argument.clone().requires_grad_()
        claimed = float((torch.autograd.grad(total(index, leaf), leaf)[0] * direction).sum())
        ahead, behind = (total(index, argument + step * direction) for step in (_STEP, -_STEP))
        measured = float(ahead - behind) / (2 * _STEP)
        _require(
            math.isclose(claimed, measured, rel_tol=1e-4, abs_tol=1e-6),
            f"Along a random direction in argument {index} of forward, the slope is {measured:g}, not {claimed:g}.",
        )


def trait_equals_forward(trial: Trial) -> None:
    """The layer's trait, which passes put in its place, computes what `forward` does."""
    if not trial.bottoms or trial.layer.random or trial.layer.stateful:
        return
    first = trial.bottoms[0]
    match trial.layer.trait(first.ndim, *trial.weights):
        case Identity():
            _require_near(trial.bottoms * (len(trial.declared) // len(trial.bottoms)), trial.run())
        case ChannelAffine(scale, shift):
            _require_near([(first.transpose(1, -1) * scale + shift).transpose(1, -1)], trial.run())
        case Activation(name, arguments):
            _require_near([getattr(functional, name)(first, *arguments)], trial.run())
        case Sum():
            _require_near([first + trial.bottoms[1]], trial.run())


def slices_serve_if_itemwise(trial: Trial) -> None:
    """An `itemwise` layer gives the same tops for a batch in two slices as for the whole."""
    if trial.layer.itemwise and not trial.layer.random and len({bottom.shape[:1] for bottom in trial.bottoms}) == 1:
        slices = zip(*(bottom.chunk(2) for bottom in trial.bottoms), strict=True)
        parts = [trial.run([*bottoms, *trial.inputs()[len(bottoms) :]]) for bottoms in slices]
        _require_near([torch.cat(tops) for tops in zip(*parts, strict=True)], trial.run())


def half_floats_serve_if_accepted(trial: Trial) -> None:
    """A layer that `accepts_half` gives about the same tops for bf16 bottoms, while its weights stay fp32."""
    if trial.layer.accepts_half and not trial.layer.random:
        halves, weights = [bottom.bfloat16() for bottom in trial.bottoms], trial.inputs()[len(trial.bottoms) :]
        tops = trial.run([*halves, *weights])
        _require_near([top.float() for top in tops], trial.run([*map(Tensor.float, halves), *weights]), 0.05)


def data_stays_on_the_device(trial: Trial) -> None:
    """Unless it is `data_dependent`, `forward` reads no value and names no device, so it runs on `meta` tensors."""
    if not trial.layer.data_dependent and trial.declared:
        tops = trial.run(device="meta")
        _require_shapes(trial, tops)
        _require(all(top.is_meta for top in tops), "A top is on another device.")


def tuning_changes_nothing(trial: Trial) -> None:
    """A net gives the same tops on the tuned plan as on the plain one."""
    _require_near(trial.run_net(trial.new_net()), trial.run_net(trial.new_net(tuned=False)))


def weights_survive_saving(trial: Trial) -> None:
    """A new net that loads the saved weights gives the same tops."""
    if trial.weights:
        saving, loading = trial.new_net(), trial.new_net(filled=False)
        with tempfile.TemporaryDirectory() as folder:
            saving.save_weights(Path(folder, "weights.caffemodel"))
            loading.load_weights(Path(folder, "weights.caffemodel"))
        _require_near(trial.run_net(loading), trial.run_net(saving))


def cuda_agrees(trial: Trial) -> None:
    """Where there is a GPU, a net gives the same tops and the same gradients of its weights there."""
    if not torch.cuda.is_available():
        return
    results = []
    for net in (trial.new_net(device="cuda"), trial.new_net()):
        tops = trial.run_net(net)
        net.backward(**{name: net.blobs[name].data.cos() for name in net.outputs})
        results.append([*tops, *(blob.diff for blob in net.weights.values())])
    if not trial.layer.random:  # each device has a generator of its own
        _require_near(results[0], results[1])


PROMISES: Sequence[Callable[[Trial], None]] = (
    shapes_are_as_declared,
    inputs_are_untouched,
    state_and_randomness_are_declared,
    any_memory_layout_serves,
    gradients_match_finite_differences,
    trait_equals_forward,
    slices_serve_if_itemwise,
    half_floats_serve_if_accepted,
    data_stays_on_the_device,
    tuning_changes_nothing,
    weights_survive_saving,
    cuda_agrees,
)


def _channels_last(bottom: Tensor) -> Tensor:
    return bottom.movedim(1, -1).contiguous().movedim(-1, 1) if bottom.ndim > 1 else bottom


def _reversed_with_gaps(bottom: Tensor) -> Tensor:
    backwards = list(reversed(range(bottom.ndim)))
    return torch.stack([bottom.permute(backwards)] * 2, -1).contiguous()[..., 0].permute(backwards)


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def _require_shapes(trial: Trial, tops: Sequence[Tensor]) -> None:
    shapes = [tuple(top.shape) for top in tops]
    measure = len if trial.layer.data_dependent else tuple
    _require([*map(measure, shapes)] == [*map(measure, trial.declared)], f"It gave {shapes}, not {trial.declared}.")
    _require(all(top.dtype == torch.float32 for top in tops), f"It gave {[top.dtype for top in tops]}.")


def _require_near(tops: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = 1e-4) -> None:
    for top, wanted in zip(tops, expected, strict=True):
        largest = float(wanted.abs().max()) if wanted.numel() else 0
        _require(bool(wanted.isfinite().all()), "A top is not finite; give bottoms that suit the layer.")
        torch.testing.assert_close(top.cpu(), wanted.cpu(), rtol=0, atol=tolerance * largest + 1e-6)
