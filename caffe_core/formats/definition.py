"""The fields that every net and every layer has. What else a layer holds is its type's business."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from caffe_core.errors import CaffeError, FileError, ParameterError, Place, Problems
from caffe_core.formats.binding import PackedFloats, bind, slots_of, unknown_field
from caffe_core.formats.files import StrPath
from caffe_core.formats.message import Entry, Message
from caffe_core.formats.prototxt import MOST_LAYERS, read_prototxt
from caffe_core.formats.upgrade import upgrade_net
from caffe_core.params import BlobShape, Params

# The last three are MyCaffe's: RUN is deployment, and a rule for ALL or NONE holds in every phase.
PhaseName = Literal["TRAIN", "TEST", "RUN", "ALL", "NONE"]

# Forks' choices of kernel and arithmetic, which say nothing about the model.
_PRECISION_HINTS = ("forward_type", "backward_type", "forward_math", "backward_math")
_INERT_IN_LAYER = {*_PRECISION_HINTS, "engine", "debug", "cudnn_math_override", "max_bottom_count", "use_halfsize"}
_INERT_IN_NET = {*(f"default_{hint}" for hint in _PRECISION_HINTS), "engine", "global_grad_scale"}
_OLD_INPUT_FIELDS = {"input": None, "input_dim": None, "input_shape": BlobShape}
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
    data: PackedFloats = ()
    diff: PackedFloats = ()
    double_data: PackedFloats = ()
    double_diff: PackedFloats = ()
    num: int | None = None
    channels: int | None = None
    height: int | None = None
    width: int | None = None


class LayerFields(Params):
    # Factories, since pydantic would deep-copy a default of [] for each layer.
    name: str = ""
    type: str = ""
    bottom: list[str] = Field(default_factory=list)
    top: list[str] = Field(default_factory=list)
    phase: PhaseName | None = None
    loss_weight: list[float] = Field(default_factory=list)
    param: list[ParamSpec] = Field(default_factory=list)
    blobs: list[InlineBlob] = Field(default_factory=list)
    propagate_down: list[bool] = Field(default_factory=list)
    include: list[NetStateRule] = Field(default_factory=list)
    exclude: list[NetStateRule] = Field(default_factory=list)
    freeze_learning: bool = False


class NetFields(Params):
    name: str = ""
    force_backward: bool = False
    state: NetState = NetState()
    debug_info: bool = False


_LAYER_FIELDS = frozenset(LayerFields.model_fields)
_NOT_FOR_THE_TYPE = _LAYER_FIELDS | _INERT_IN_LAYER


@dataclass(frozen=True)
class LayerDefinition:
    fields: LayerFields
    message: Message
    blocks: Message
    """The entries that are left for the layer's type to read."""
    place: Place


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

    fields, layers = NetFields(), []
    with problems.at(net.place):
        fields = bind(NetFields, net.only(NetFields.model_fields))
    for entry in net.without({*NetFields.model_fields, *_INERT_IN_NET}).entries:
        try:
            layers.append(_read_layer(entry))
        except CaffeError as error:
            name = entry.value.text("name") if entry.name == "layer" and isinstance(entry.value, Message) else None
            problems.note(error, Place(net.file, entry.line, name))
    return NetDefinition(fields, tuple(layers), net.place)


def _read_layer(entry: Entry) -> LayerDefinition:
    if entry.name != "layer":
        known = {name: slot.model for name, slot in slots_of(NetFields).items()}
        raise unknown_field(entry.name, known | {"layer": LayerFields} | _OLD_INPUT_FIELDS)
    if not isinstance(message := entry.value, Message):
        raise ParameterError("layer is a block; write layer { ... }")
    fields = bind(LayerFields, message.only(_LAYER_FIELDS))
    if not fields.type:
        raise ParameterError('the layer has no type; add one, as in type: "ReLU"')
    place = Place(message.file, message.line, fields.name)
    return LayerDefinition(fields, message, message.without(_NOT_FOR_THE_TYPE), place)
