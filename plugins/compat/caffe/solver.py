"""pycaffe's solvers, in front of caffe_training's."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from torch import Tensor

import caffe_core
from caffe import files, settings, weights
from caffe.net import Net
from caffe.passes import Passes
from caffe.splits import SplitNet
from caffe_core import Array, CaffeError, Entry, Message, ParameterError, Quoted, StrPath, read_prototxt

try:
    import caffe_training
except ModuleNotFoundError as error:
    _source = caffe_core.source_of("caffe-training")
    _advice = f"run {caffe_core.pip_command([_source])}" if _source else "install it from where you got caffe-core"
    raise CaffeError(f"the solvers are in caffe-training; {_advice}") from error

_READ_AT_THE_START = {
    *("net", "train_net", "test_net", "train_state", "test_state", "weights"),
    *("type", "solver_type", "average_loss", "random_seed", "solver_mode", "device_id"),
}


class _SolversNet(SplitNet):
    """A solver's passes go through pycaffe's blobs and callbacks, as the user's own do. It names no arrays."""

    def __init__(self, definition: Message, **options: Any) -> None:
        super().__init__(definition, **options)
        self.passes = Passes(self)

    def forward(self, /, **inputs: Array) -> dict[str, Tensor]:
        return self.passes.forward(self.passes.whole)

    def backward(self, /, **diffs: Array) -> None:
        self.passes.backward(self.passes.whole)


class _Parameters:
    """`solver.param`: the solver file's fields, which can be set between steps."""

    def __init__(self, core: caffe_training.Solver) -> None:
        vars(self)["_core"] = core

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pickle asks before there is a `_core`
            raise AttributeError(name)
        return getattr(self._core.params, name)

    def __setattr__(self, name: str, value: object) -> None:
        if value != getattr(self, name) and name in _READ_AT_THE_START:
            raise ParameterError(f"{name} has had its effect; set it in the solver's file")
        params = self._core.params
        self._core.params = params.model_validate({**params.model_dump(exclude_unset=True), name: value})


class Solver:
    """Obeys the file's `type`. Each subclass runs its own rule, whatever the file says."""

    rule: str | None = None

    def __init__(self, path: StrPath) -> None:
        files.require_file(path)
        message = read_prototxt(path)
        if self.rule:
            others = message.without({"type", "solver_type"}).entries
            message = message.holding([Entry("type", Quoted(self.rule), 0), *others])
        self._core = core = caffe_training.Solver(
            message, device=settings.device(), registry=settings.registry(), net_class=_SolversNet
        )
        core.observers.append(caffe_training.CaffeLog(core))
        self.net, *self.test_nets = (Net._running(cast(_SolversNet, net).passes) for net in (core.net, *core.test_nets))
        self.param = _Parameters(core)

    @property
    def iter(self) -> int:
        return self._core.iteration

    @property
    def lr(self) -> float:
        return self._core.rate

    def step(self, iterations: int) -> None:
        with weights.in_use():
            self._core.step(iterations)

    def solve(self, resume_file: StrPath | None = None) -> None:
        if resume_file is not None:
            self.restore(resume_file)
        with weights.in_use():
            self._core.solve()

    def apply_update(self) -> None:
        with weights.in_use():
            self._core.apply_update()

    def snapshot(self) -> None:
        with weights.in_use():
            self._core.snapshot()

    def restore(self, path: StrPath) -> None:
        with weights.in_use():
            self._core.restore(path)

    def share_weights(self, net: Net) -> None:
        """The other net uses the train net's weights from now on."""
        net.share_with(self.net)

    def add_callback(self, on_start: Callable[[], object], on_gradients_ready: Callable[[], object]) -> None:
        self._core.add_callback(partial(_hand_over, on_start), partial(_hand_over, on_gradients_ready))


def _hand_over(callback: Callable[[], object]) -> None:
    weights.download()
    callback()
    weights.upload()


class SGDSolver(Solver):
    rule = "SGD"


class NesterovSolver(Solver):
    rule = "Nesterov"


class AdaGradSolver(Solver):
    rule = "AdaGrad"


class RMSPropSolver(Solver):
    rule = "RMSProp"


class AdaDeltaSolver(Solver):
    rule = "AdaDelta"


class AdamSolver(Solver):
    rule = "Adam"


def get_solver(path: StrPath) -> Solver:
    return Solver(path)
