"""From a training net to the net that is shipped: inputs in place of data layers, and predictions in place of losses.

It works on the text, since the databases and a fork's training layers need not be at hand.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import caffe_core
from caffe_core import (
    CaffeError,
    Entry,
    LayerDefinition,
    Message,
    ParameterError,
    Problems,
    Quoted,
    Shape,
    State,
    StrPath,
    WiringError,
    did_you_mean,
    quote,
)

_PREDICTORS = {"softmaxwithloss": "Softmax", "softmaxloss": "Softmax", "sigmoidcrossentropyloss": "Sigmoid"}
_FOR_TRAINING = {"include", "exclude", "phase", "loss_weight", "propagate_down", "freeze_learning"}


@dataclass(frozen=True)
class Deployment:
    net: Message
    sources: Mapping[str, LayerDefinition]
    """For each input, the data layer that it stands in for."""


def deploy(
    prototxt: StrPath | Message,
    shapes: Mapping[str, Shape] | None = None,
    *,
    level: int = 0,
    stages: Sequence[str] = (),
) -> Deployment:
    """An input that `shapes` leaves out gets the shape of its data, with a batch of one."""
    problems, shapes = Problems(), shapes or {}
    net = caffe_core.read_definition(prototxt, problems)
    kept = {
        phase: caffe_core.filter_layers(net, State(phase, level, stages), problems)
        for phase in ("train", "test", "run")
    }
    problems.raise_any()
    rules = (rule for layer in net.layers for rule in (*layer.fields.include, *layer.fields.exclude))
    layers = kept["run" if any(rule.phase == "RUN" for rule in rules) else "test"]
    sources = {top: layer for each in kept.values() for layer in _sources(each) for top in layer.fields.top}
    layers = [layer for layer in layers if layer.fields.bottom or sources.keys().isdisjoint(layer.fields.top)]

    body, predictions = _without_judges(layers)
    body, needed = _leading_to(predictions, body)
    if not body:
        raise WiringError("nothing is left once the data layers and the losses are gone", net.place)
    inputs = {name: layer for name, layer in sources.items() if name in needed}
    for name in shapes.keys() - inputs.keys():
        raise ParameterError(f"the deploy net has no input {quote(name)}{did_you_mean(name, inputs)}", net.place)
    entries = [
        *([Entry("name", Quoted(net.fields.name), 0)] if net.fields.name else []),
        *(_input(name, shapes.get(name) or _shape_of(name, layer)) for name, layer in inputs.items()),
        *(Entry("layer", _for_inference(layer), layer.message.line or 0) for layer in body),
        *_predictors(predictions, body),
    ]
    return Deployment(Message(tuple(entries), net.place.file), inputs)


def _kind(layer: LayerDefinition) -> str:
    return layer.fields.type.replace("_", "").lower()


def _sources(layers: Sequence[LayerDefinition]) -> list[LayerDefinition]:
    """Beside a real source, DummyData is a constant of the model."""
    bottomless = [layer for layer in layers if not layer.fields.bottom and _kind(layer) != "parameter"]
    return [layer for layer in bottomless if _kind(layer) != "dummydata"] or bottomless


def _without_judges(
    layers: Sequence[LayerDefinition],
) -> tuple[list[LayerDefinition], dict[str, LayerDefinition | None]]:
    """The model's own layers, and the blobs that it predicts, each with its loss if it has one."""
    body: list[LayerDefinition] = []
    predictions: dict[str, LayerDefinition | None] = {}
    verdicts: set[str] = set()
    unread: dict[str, None] = {}
    for layer in layers:
        kind, bottoms, tops = _kind(layer), layer.fields.bottom, layer.fields.top
        for bottom in bottoms:
            unread.pop(bottom, None)
        if not verdicts.isdisjoint(bottoms) or kind == "hdf5output":
            verdicts.update(tops)
        elif kind.endswith("loss") or kind.startswith("accuracy"):
            verdicts.update(tops)
            computed = (bottom for bottom in bottoms if any(bottom in each.fields.top for each in body))
            if (judged := next(computed, None)) and not predictions.get(judged):
                predictions[judged] = layer if kind.endswith("loss") else None
        else:
            body.append(layer)
            unread.update(dict.fromkeys(tops))
    return body, dict.fromkeys(unread) | predictions


def _leading_to(blobs: Iterable[str], layers: Sequence[LayerDefinition]) -> tuple[list[LayerDefinition], set[str]]:
    """The layers that these blobs depend on, and all that those read. So the handling of labels falls away."""
    needed, kept = set(blobs), []
    for layer in reversed(layers):
        if not needed.isdisjoint(layer.fields.top):
            kept.append(layer)
            needed.update(layer.fields.bottom)
    return kept[::-1], needed


def _shape_of(name: str, source: LayerDefinition) -> Shape:
    alone = source.message.without(_FOR_TRAINING)
    try:
        graph = caffe_core.read_graph(alone.holding([Entry("layer", alone, alone.line or 0)]))
    except CaffeError as error:
        transform = next(iter(alone.blocks("transform_param")), Message())
        side, channels = transform.text("crop_size") or "", len(transform.all("mean_value"))
        if side.isdecimal() and channels > 1 and name == source.fields.top[0]:
            return 1, channels, int(side), int(side)
        raise ParameterError(
            f"give the shape of {quote(name)}, as in --shape {name}=1x3x224x224, "
            f"since its data cannot be read: {error.problems[0].fact}",
            source.place,
        ) from error
    shape = graph.shapes[graph.blobs[name][1]]
    return shape if _kind(source) == "input" else (1, *shape[1:])


def _for_inference(layer: LayerDefinition) -> Message:
    shares_weights = any(param.name for param in layer.fields.param)
    entries = layer.message.without(_FOR_TRAINING if shares_weights else {*_FOR_TRAINING, "param"}).entries
    if _kind(layer) == "dummydata":
        return layer.message.holding(entries)
    trimmed = (
        each._replace(value=_trimmed(each.value)) if isinstance(each.value, Message) else each for each in entries
    )
    return layer.message.holding(trimmed)


def _trimmed(block: Message) -> Message:
    """Without fillers, which the weights replace, and with BatchNorm on its stored statistics."""
    return block.holding(each for each in block.entries if not each.name.endswith(("filler", "use_global_stats")))


def _input(name: str, shape: Shape) -> Entry:
    dims = Message(tuple(Entry("dim", str(size), 0) for size in shape))
    return _layer(name, "Input", (), Entry("input_param", Message((Entry("shape", dims, 0),)), 0))


def _predictors(predictions: Mapping[str, LayerDefinition | None], body: Sequence[LayerDefinition]) -> Iterator[Entry]:
    """The Softmax or Sigmoid that was inside a loss, unless the net has it already."""
    present = {(_kind(layer), *layer.fields.bottom) for layer in body}
    losses = {blob: loss for blob, loss in predictions.items() if loss and _kind(loss) in _PREDICTORS}
    plain_name = len(losses) == 1 and not any("prob" in layer.fields.top for layer in body)
    for blob, loss in losses.items():
        if ((kind := _PREDICTORS[_kind(loss)]).lower(), blob) not in present:
            yield _layer("prob" if plain_name else f"{blob}_prob", kind, [blob], *loss.message.all("softmax_param"))


def _layer(name: str, kind: str, bottoms: Sequence[str], *blocks: Entry) -> Entry:
    texts = [("name", name), ("type", kind), *(("bottom", bottom) for bottom in bottoms), ("top", name)]
    return Entry("layer", Message((*(Entry(key, Quoted(text), 0) for key, text in texts), *blocks)), 0)
