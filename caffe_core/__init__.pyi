"""The public names. `__init__.py` reads this list, and imports each name when it is first used."""

from caffe_core.blob import Array as Array, Blob as Blob
from caffe_core.collection import BlobCollection as BlobCollection
from caffe_core.describe import (
    FieldDescription as FieldDescription,
    count_text as count_text,
    describe_blocks as describe_blocks,
    json_schema as json_schema,
)
from caffe_core.errors import (
    AmbiguousLayerError as AmbiguousLayerError,
    BrokenPluginError as BrokenPluginError,
    CaffeError as CaffeError,
    CancelledError as CancelledError,
    DeviceError as DeviceError,
    FileError as FileError,
    InputError as InputError,
    MissingLayerError as MissingLayerError,
    NotFiniteError as NotFiniteError,
    ParameterError as ParameterError,
    Place as Place,
    Problems as Problems,
    ShapeError as ShapeError,
    UnknownNameError as UnknownNameError,
    WeightsError as WeightsError,
    WiringError as WiringError,
    did_you_mean as did_you_mean,
    printable as printable,
    quote as quote,
    quote_all as quote_all,
)
from caffe_core.fillers import Fill as Fill, Filler as Filler
from caffe_core.formats.binaryproto import (
    decode_blob as decode_blob,
    encode_blob as encode_blob,
    read_binaryproto as read_binaryproto,
    write_binaryproto as write_binaryproto,
)
from caffe_core.formats.binding import bind as bind, slots_of as slots_of
from caffe_core.formats.caffemodel import read_weights as read_weights, write_weights as write_weights
from caffe_core.formats.definition import (
    LayerDefinition as LayerDefinition,
    NetState as NetState,
    read_definition as read_definition,
)
from caffe_core.formats.files import (
    StrPath as StrPath,
    find_path as find_path,
    read_bytes as read_bytes,
    read_text as read_text,
    replacing as replacing,
)
from caffe_core.formats.message import Entry as Entry, Message as Message, Quoted as Quoted
from caffe_core.formats.prototxt import (
    format_prototxt as format_prototxt,
    parse_prototxt as parse_prototxt,
    read_prototxt as read_prototxt,
)
from caffe_core.formats.stored import StoredBlob as StoredBlob, StoredLayer as StoredLayer
from caffe_core.formats.upgrade import upgrade_net as upgrade_net
from caffe_core.formats.wire import (
    BlobProto as BlobProto,
    PackedBlobProto as PackedBlobProto,
    message_classes as message_classes,
)
from caffe_core.indices import as_indices as as_indices
from caffe_core.input import Fed as Fed
from caffe_core.layer import (
    Context as Context,
    Elementwise as Elementwise,
    Layer as Layer,
    LayerClass as LayerClass,
    Phase as Phase,
    Tops as Tops,
    Weight as Weight,
    at_least as at_least,
    between as between,
)
from caffe_core.net.arithmetic import find_target as find_target
from caffe_core.net.check import Findings as Findings, check as check, read_graph as read_graph
from caffe_core.net.cuda import Graphed as Graphed, triton_serves as triton_serves
from caffe_core.net.filter import State as State, filter_layers as filter_layers
from caffe_core.net.graph import Graph as Graph, Node as Node, Value as Value
from caffe_core.net.infer import shapes_for as shapes_for
from caffe_core.net.layers import Layers as Layers
from caffe_core.net.loading import WeightReport as WeightReport
from caffe_core.net.net import Net as Net, Span as Span
from caffe_core.net.plan import Pass as Pass, Plan as Plan, Stage as Stage, Step as Step, Target as Target
from caffe_core.params import BlobShape as BlobShape, Blocks as Blocks, NumberedFrom as NumberedFrom, Params as Params
from caffe_core.registry.discovery import Offer as Offer
from caffe_core.registry.hookspecs import hookimpl as hookimpl
from caffe_core.registry.install import pip_command as pip_command, source_of as source_of
from caffe_core.registry.missing import missing_type as missing_type
from caffe_core.registry.models import (
    ImageSettings as ImageSettings,
    Model as Model,
    find_model as find_model,
    load as load,
)
from caffe_core.registry.registry import Registry as Registry
from caffe_core.registry.requirements import requirements as requirements
from caffe_core.shapes import Shape as Shape, axis_of as axis_of, require_axes as require_axes
from caffe_core.tools.costs import Cost as Cost, costs as costs
from caffe_core.tools.listing import as_prototxt as as_prototxt
from caffe_core.tools.transfer import copy_state as copy_state, copy_weights as copy_weights, refill as refill
from caffe_core.tools.watching import (
    Statistics as Statistics,
    best_results as best_results,
    cancellable as cancellable,
    finite as finite,
    statistics as statistics,
)
from caffe_core.traits import (
    Activation as Activation,
    ChannelAffine as ChannelAffine,
    Identity as Identity,
    Selection as Selection,
    Sum as Sum,
    Trait as Trait,
)
