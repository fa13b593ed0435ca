"""Rewrites the net formats of 2013 (V0) and 2014 (V1), and the old input fields, into the current one."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest

from caffe_core.errors import ParameterError, Place, quote
from caffe_core.formats.message import Entry, Message, Quoted

# V1's enum in the order of its numbers, spelt as the types are now.
_V1_TYPES = """None Accuracy BNLL Concat Convolution Data Dropout EuclideanLoss Flatten HDF5Data HDF5Output Im2col
    ImageData InfogainLoss InnerProduct LRN MultinomialLogisticLoss Pooling ReLU Sigmoid Softmax SoftmaxWithLoss
    Split TanH WindowData Eltwise Power SigmoidCrossEntropyLoss HingeLoss MemoryData ArgMax Threshold DummyData
    Slice MVN AbsVal Silence ContrastiveLoss Exp Deconvolution""".split()  # noqa: SIM905
_CURRENT_TYPES = {
    **{name.lower(): name for name in _V1_TYPES},
    **{str(number): name for number, name in enumerate(_V1_TYPES)},
    "conv": "Convolution",
    "pool": "Pooling",
    "images": "ImageData",
    "softmaxloss": "SoftmaxWithLoss",
}
V1_PARAM_LISTS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")
_TRANSFORMING_BLOCKS = ("data_param", "image_data_param", "window_data_param")
_V0_LAYER_FIELDS = ("name", "type", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param")
_V0_RENAMED = {
    "kernelsize": "kernel_size",
    "biasterm": "bias_term",
    "batchsize": "batch_size",
    "shuffle_images": "shuffle",
    "meanfile": "mean_file",
    "cropsize": "crop_size",
}
_V0_BLOCKS = {
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "InfogainLoss": "infogain_loss_param",
    "InnerProduct": "inner_product_param",
    "WindowData": "window_data_param",
}


def upgrade_net(net: Message) -> Message:
    """The same net with only `layer` blocks. Every entry keeps the line that it came from."""
    if old := net.all("layers"):
        if "layer" in net:
            raise ParameterError(
                f'"layers", the old format, is mixed with "layer" (line {net.all("layer")[0].line}); use one',
                net.place_of(old[0]),
            )
        layers = _blocks(net, "layers")
        if any("layer" in layer for layer in layers):
            layers = list(_without_padding_layers(map(_v0_to_v1, layers)))
        upgraded = [_block("layer", _v1_to_current(layer)) for layer in layers]
        net = net.holding([*net.without({"layers"}).entries, *upgraded])
    return _with_input_layer(net)


def _block(name: str, message: Message) -> Entry:
    return Entry(name, message, message.line or 0)


def _blocks(message: Message, name: str) -> list[Message]:
    """The blocks under `name`. Anything else there would be lost without a word when they are rewritten."""
    for entry in message.all(name):
        if not isinstance(entry.value, Message):
            raise ParameterError(f"{name} is a block; write {name} {{ ... }}", message.place_of(entry))
    return message.blocks(name)


def _current_type(layer: Message) -> str:
    written = layer.text("type") or ""
    return _CURRENT_TYPES.get(written.replace("_", "").lower(), written)


def _v0_to_v1(connection: Message) -> Message:
    """V0 keeps every type's settings side by side in an inner `layer`."""
    entries = list(connection.without({"layer"}).entries)
    for layer in _blocks(connection, "layer"):
        entries += layer.only(_V0_LAYER_FIELDS).entries
        settings = layer.holding(
            entry._replace(name=_V0_RENAMED.get(entry.name, entry.name.removeprefix("det_")))
            for entry in layer.without(_V0_LAYER_FIELDS).entries
        )
        if settings.entries:
            kind = _current_type(layer)
            entries.append(_block(_V0_BLOCKS.get(kind, f"{kind.lower()}_param"), settings))
    return connection.holding(entries)


def _without_padding_layers(layers: Iterable[Message]) -> Iterator[Message]:
    """V0 pads in a layer of its own. Its `pad` moves to the convolution or pooling that reads it."""
    padded: dict[str | None, Message] = {}
    for layer in layers:
        if layer.text("type") == "padding":
            padded[layer.text("top")] = layer
            continue
        for bottom in layer.all("bottom"):
            if padding := padded.get(str(bottom.value)):
                layer = _absorb_padding(layer, padding)
        for top in layer.all("top"):
            padded.pop(str(top.value), None)
        yield layer


def _absorb_padding(layer: Message, padding: Message) -> Message:
    block = f"{_current_type(layer).lower()}_param"
    if block not in ("convolution_param", "pooling_param") or len(layer.all("bottom")) > 1:
        raise ParameterError(
            f"only a conv or pool layer with one bottom may read the padding layer {quote(padding.text('name') or '')}",
            Place(layer.file, layer.line, layer.text("name")),
        )
    pad = [entry for settings in padding.blocks("padding_param") for entry in settings.entries]
    own = [entry for settings in layer.blocks(block) for entry in settings.without({"pad"}).entries]
    rest = layer.without({"bottom", block}).entries
    return layer.holding([*rest, *padding.all("bottom"), _block(block, layer.holding([*own, *pad]))])


def _v1_to_current(layer: Message) -> Message:
    entries: list[Entry] = []
    moved: list[Entry] = []
    for entry in layer.without({*V1_PARAM_LISTS, "transform_param"}).entries:
        if entry.name == "type":
            entry = entry._replace(value=Quoted(_current_type(layer)))
        elif entry.name in _TRANSFORMING_BLOCKS and isinstance(entry.value, Message):
            moved += entry.value.only(_TRANSFORM_FIELDS).entries
            entry = entry._replace(value=entry.value.without(_TRANSFORM_FIELDS))
        entries.append(entry)
    overridden = {entry.name for entry in moved}
    kept = [entry for block in _blocks(layer, "transform_param") for entry in block.without(overridden).entries]
    if kept or moved:
        entries.append(_block("transform_param", layer.holding([*kept, *moved])))
    columns = [[entry._replace(name=new) for entry in layer.all(old)] for old, new in V1_PARAM_LISTS.items()]
    entries += [_block("param", layer.holding(filter(None, row))) for row in zip_longest(*columns)]
    return layer.holding(entries)


def _with_input_layer(net: Message) -> Message:
    names, shapes, dims = net.all("input"), net.all("input_shape"), net.all("input_dim")
    rest = net.without({"input", "input_shape", "input_dim"})
    if not shapes and not dims:
        return rest
    here = Message((), net.file, (names or shapes or dims)[0].line)
    if (len(shapes), len(dims)) not in ((len(names), 0), (0, 4 * len(names))):
        raise ParameterError(
            f"each input needs one input_shape or four input_dim; found {len(names)} input, "
            f"{len(shapes)} input_shape and {len(dims)} input_dim",
            here.place,
        )
    for start in range(0, len(dims), 4):
        shapes.append(_block("shape", here.holding(dim._replace(name="dim") for dim in dims[start : start + 4])))
    layer = [
        Entry("name", Quoted("input"), names[0].line),
        Entry("type", Quoted("Input"), names[0].line),
        *(name._replace(name="top") for name in names),
        _block("input_param", here.holding(shape._replace(name="shape") for shape in shapes)),
    ]
    return net.holding([_block("layer", here.holding(layer)), *rest.entries])
