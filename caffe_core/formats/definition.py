"""The fields that every net and every layer has. What else a layer holds is its type's business."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import Field

from caffe_core.errors import FileError, ParameterError, Place, Problems
from caffe_core.formats.binding import bind
from caffe_core.formats.files import StrPath
from caffe_core.formats.message import Message
from caffe_core.formats.prototxt import MOST_LAYERS, read_prototxt
from caffe_core.formats.upgrade import upgrade_net
from caffe_core.params import BlobShape, Params

# The last three are MyCaffe's: RUN is deployment, and a rule for ALL or NONE holds in every phase.
PhaseName = Literal["TRAIN", "TEST", "RUN", "ALL", "NONE"]

# Forks' choices of kernel and arithmetic, which say nothing about the model.
_PRECISION_HINTS = ("forward_type", "backward_type", "forward_math", "backward_math")
_INERT_IN_LAYER = {*_PRECISION_HINTS, "engine", "debug", "cudnn_math_override", "max_bottom_count", "use_halfsize"}
_INERT_IN_NET = {*(f"default_{hint}" for hint in _PRECISION_HINTS), "engine", "global_grad_scale"}
_SOLVER_FIELDS = {"net", "train_net", "net_param", "train_net_param", "base_lr", "lr_policy", "max_iter"}


class NetState(Params):
    phase: PhaseName | None = None
    level: int | None = None
    stage: list[str] = []


class NetStateRule(Params):
    phase: PhaseName | None = None
    min_level: int | None = None
    max_level: int | None = None
    stage: list[str] = []
    not_stage: list[str] = []


class ParamSpec(Params):
    name: str = ""
    share_mode: Literal["STRICT", "PERMISSIVE"] = "STRICT"
    lr_mult: float | None = None
    decay_mult: float | None = None


class InlineBlob(Params):
    shape: BlobShape | None = None
    data: list[float] = []
    diff: list[float] = []
    double_data: list[float] = []
    double_diff: list[float] = []
    num: int | None = None
    channels: int | None = None
    height: int | None = None
    width: int | None = None


class LayerFields(Params):
    name: str = ""
    type: str = Field(min_length=1)
    bottom: list[str] = []
    top: list[str] = []
    phase: PhaseName | None = None
    loss_weight: list[float] = []
    param: list[ParamSpec] = []
    blobs: list[InlineBlob] = []
    propagate_down: list[bool] = []
    include: list[NetStateRule] = []
    exclude: list[NetStateRule] = []
    freeze_learning: bool = False


class NetFields(Params):
    name: str = ""
    force_backward: bool = False
    state: NetState = NetState()
    debug_info: bool = False


@dataclass(frozen=True)
class LayerDefinition:
    fields: LayerFields
    message: Message

    @cached_property
    def place(self) -> Place:
        return Place(self.message.file, self.message.line, self.fields.name)

    @cached_property
    def blocks(self) -> Message:
        """The entries that are left for the layer's type to read."""
        return self.message.without(LayerFields.model_fields).without(_INERT_IN_LAYER)


@dataclass(frozen=True)
class NetDefinition:
    fields: NetFields
    layers: tuple[LayerDefinition, ...]
    place: Place


def read_definition(source: StrPath | Message, problems: Problems) -> NetDefinition:
    """A net in the current format. What is wrong with single fields goes to `problems`."""
    net = upgrade_net(source if isinstance(source, Message) else read_prototxt(source))
    messages = net.blocks("layer")
    if len(messages) > MOST_LAYERS:
        raise FileError(f"the net has {len(messages):,} layers; the limit is {MOST_LAYERS:,}", net.place)
    if not messages and net.only(_SOLVER_FIELDS).entries:
        raise FileError("this is a solver, not a net; pass the prototxt that it names", net.place)
    if not messages and not net.without(NetFields.model_fields).entries:
        raise FileError("the net is empty: it has no layers", net.place)

    fields = NetFields()
    with problems.at(net.place):
        fields = bind(_NetWithLayers, net.without({"layer", *_INERT_IN_NET}))
    layers = []
    for entry in net.all("layer"):
        message = entry.value
        with problems.at(Place(net.file, entry.line, message.text("name") if isinstance(message, Message) else None)):
            if not isinstance(message, Message):
                raise ParameterError("layer is a block; write layer { ... }")
            layers.append(LayerDefinition(bind(LayerFields, message.only(LayerFields.model_fields)), message))
    return NetDefinition(fields, tuple(layers), net.place)


class _NetWithLayers(NetFields):
    """Never given these fields: they are here for a misspelt one to be matched against."""

    layer: list[LayerFields] = []
    input: list[str] = []
    input_dim: list[int] = []
    input_shape: list[BlobShape] = []
