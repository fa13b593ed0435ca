"""From a prototxt to a graph, going on past a faulty layer so that every problem is found at once."""

from collections.abc import Iterable, Sequence
from typing import cast, get_args

import torch

from caffe_core.errors import FileError, ParameterError, Problems, quote
from caffe_core.formats.definition import LayerDefinition, read_definition
from caffe_core.formats.files import StrPath
from caffe_core.formats.message import Message
from caffe_core.input import Fed
from caffe_core.layer import Context, Layer, Phase
from caffe_core.net.filter import State, filter_layers
from caffe_core.net.graph import Graph, Node, Value
from caffe_core.net.infer import top_shapes
from caffe_core.net.share import Sharing
from caffe_core.net.wiring import Wiring
from caffe_core.params import Params
from caffe_core.registry.matching import candidates_for, choose
from caffe_core.registry.missing import missing_types
from caffe_core.registry.registry import Registry, default_registry
from caffe_core.shapes import Shape

_CPU = torch.device("cpu")


def assemble(
    prototxt: StrPath | Message,
    problems: Problems,
    *,
    phase: str = "test",
    level: int = 0,
    stages: Iterable[str] = (),
    device: torch.device = _CPU,
    registry: Registry | None = None,
) -> Graph:
    """The graph of the layers that are sound. What is wrong with the others goes to `problems`."""
    state = State(as_phase(phase), level, [stages] if isinstance(stages, str) else list(stages))
    registry = registry or default_registry()
    net = read_definition(prototxt, problems)
    wiring = Wiring(net.layers, problems, complete=not problems)
    definitions = filter_layers(net, state, problems)
    if not definitions and not problems:
        problems.append(FileError(f"no layer is left in the {state.phase} phase; check the include rules", net.place))
    _find_missing(definitions, registry, problems)

    sharing = Sharing(registry)
    nodes: list[Node] = []
    shapes: dict[Value, Shape] = {}
    inputs: dict[str, Value] = {}
    for definition in definitions:
        bottoms, tops = wiring.connect(definition)
        with problems.at(definition.place):
            if (layer := _create(definition, state.phase, device, registry)) is None:
                continue
            tops = tops or ((Value(""),) if layer.is_loss() else ())
            loss_weights = _loss_weights(definition, layer, len(tops))
            if isinstance(layer, Fed):
                bottoms = tuple(Value(top.name) for top in tops)
                shapes.update(zip(bottoms, layer.declared_shapes(), strict=True))
                inputs.update((value.name, value) for value in bottoms)
            if all(bottom in shapes for bottom in bottoms):
                bottom_shapes = [shapes[bottom] for bottom in bottoms]
                shapes.update(top_shapes(layer, bottom_shapes, tops))
                weights = sharing.declare(definition, layer.weights(*bottom_shapes))
                nodes.append(Node(definition, layer, bottoms, tops, weights, loss_weights))
    return Graph(
        name=net.fields.name,
        place=net.place,
        phase=state.phase,
        force_backward=net.fields.force_backward,
        nodes=tuple(nodes),
        inputs=inputs,
        outputs=wiring.unread(),
        blobs=wiring.blobs,
        weights=sharing.specs,
        shapes=shapes,
        faulty=frozenset({each.fields.name for each in definitions} - {node.name for node in nodes}),
    )


def as_phase(phase: str) -> Phase:
    if str(phase).lower() not in get_args(Phase):
        raise ParameterError(f'phase must be "train", "test" or "run", not {quote(str(phase))}')
    return cast(Phase, phase.lower())


def _find_missing(definitions: Sequence[LayerDefinition], registry: Registry, problems: Problems) -> None:
    missing = [each for each in definitions if not candidates_for(each, registry)]
    if missing:
        registry.rescan()  # the user may have followed our advice without leaving the interpreter
        if missing := [each for each in missing if not candidates_for(each, registry)]:
            problems.append(missing_types(missing, registry))


def _create(
    definition: LayerDefinition, phase: Phase, device: torch.device, registry: Registry
) -> Layer[Params] | None:
    if (candidates := candidates_for(definition, registry)) is None:
        return None
    fields, match = definition.fields, choose(definition, candidates)
    if len(fields.propagate_down) not in (0, len(fields.bottom)):
        raise ParameterError(f"needs one propagate_down for each of its {len(fields.bottom)} bottom(s), or none")
    if fields.phase in ("TRAIN", "TEST", "RUN"):
        phase = as_phase(fields.phase)
    tops = len(fields.top) or int(match.layer_class.is_loss())
    context = Context(phase, len(fields.bottom), tops, device, definition.place, registry.filler, tuple(fields.top))
    return match.layer_class(match.params, context)


def _loss_weights(definition: LayerDefinition, layer: Layer[Params], tops: int) -> tuple[float, ...]:
    given = definition.fields.loss_weight
    if len(given) not in (0, tops):
        raise ParameterError(f"needs one loss_weight for each of its {tops} top(s), or none")
    return tuple(given) or tuple(float(layer.is_loss() and index == 0) for index in range(tops))
