"""A solver.prototxt, validated."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from caffe_core import FileError, Message, NetState, ParameterError, Params, bind

INLINE_NETS = ("net_param", "train_net_param", "test_net_param")
_TRAIN_NETS = ("net", "net_param", "train_net", "train_net_param")

Rule = Literal["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"]
Policy = Literal["fixed", "step", "exp", "inv", "multistep", "poly", "sigmoid"]


class SolverParams(Params):
    """Caffe's `SolverParameter`, but for the nets that are written inside it."""

    net: str | None = None
    train_net: str | None = None
    test_net: list[str] = []
    train_state: NetState = NetState()
    test_state: list[NetState] = []
    weights: list[str] = []

    type: Rule | None = None
    solver_type: Rule | None = None
    momentum: float = 0
    momentum2: float = Field(0.999, ge=0, lt=1)
    rms_decay: float = Field(0.99, ge=0, lt=1)
    delta: float = 1e-8
    weight_decay: float = 0
    regularization_type: Literal["L2", "L1"] = "L2"
    clip_gradients: float = -1
    iter_size: PositiveInt = 1

    base_lr: float = Field(0, allow_inf_nan=False)
    lr_policy: Policy
    gamma: float = 0
    power: float = 0
    stepsize: int = 0
    stepvalue: list[int] = []
    max_iter: int = Field(0, ge=0)

    display: int = Field(0, ge=0)
    average_loss: PositiveInt = 1
    debug_info: bool = False
    test_iter: list[PositiveInt] = []
    test_interval: int = Field(0, ge=0)
    test_initialization: bool = True
    test_compute_loss: bool = False

    snapshot: int = Field(0, ge=0)
    snapshot_prefix: str = ""
    snapshot_format: Literal["HDF5", "BINARYPROTO"] = "BINARYPROTO"
    snapshot_diff: bool = False
    snapshot_after_train: bool = True

    solver_mode: Literal["CPU", "GPU"] | None = None
    device_id: int = Field(0, ge=0)
    random_seed: int = -1

    # Accepted, and without effect. The last two are MyCaffe's.
    layer_wise_reduce: bool = True
    snapshot_include_weights: bool = True
    snapshot_include_state: bool = True

    @property
    def rule(self) -> Rule:
        return self.type or self.solver_type or "SGD"

    @field_validator("momentum")
    @classmethod
    def _suits_the_rule(cls, momentum: float, info: ValidationInfo) -> float:
        rule = info.data.get("type") or info.data.get("solver_type")
        if momentum and rule in ("AdaGrad", "RMSProp"):
            raise ValueError(f"must be 0 with {rule}")
        if rule == "Adam" and not 0 <= momentum < 1:
            raise ValueError("must be at least 0 and below 1 with Adam")
        return momentum

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.type and self.solver_type:
            raise ValueError("give type or the old solver_type, not both")
        if self.lr_policy == "step" and self.stepsize < 1:
            raise ValueError('lr_policy "step" needs a stepsize above 0')
        if self.lr_policy == "poly" and not self.max_iter:
            raise ValueError('lr_policy "poly" needs a max_iter above 0')
        if self.lr_policy == "inv" and self.gamma < 0:
            raise ValueError('lr_policy "inv" needs a gamma of at least 0')
        if self.test_iter and not self.test_interval:
            raise ValueError("test_iter needs a test_interval above 0")
        return self


def read_params(solver: Message) -> SolverParams:
    if "layer" in solver or "layers" in solver:
        raise FileError("this is a net, not a solver; pass the prototxt that has base_lr and names it", solver.place)
    if not solver.entries:
        raise FileError("the solver is empty", solver.place)
    params = bind(SolverParams, solver.without(INLINE_NETS), "the solver")
    for entry in solver.only(INLINE_NETS).entries:
        if not isinstance(entry.value, Message):
            raise ParameterError(f"{entry.name} is a block; write {entry.name} {{ ... }}", solver.place_of(entry))
    if len(given := [name for name in _TRAIN_NETS if name in solver]) != 1:
        raise ParameterError(
            f"the solver needs exactly one of {', '.join(_TRAIN_NETS)}, but has {' and '.join(given) or 'none'}",
            solver.place,
        )
    return params
