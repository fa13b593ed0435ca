"""Which nets a solver names, and in which state each is built."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from caffe_core import FileError, Message, Net, NetState, ParameterError, bind, find_path, quote, read_prototxt
from caffe_training.params import SolverParams


@dataclass(frozen=True)
class NetSource:
    definition: Message
    phase: str
    state: NetState
    """The solver's, which is laid over the net's own."""

    def build(self, net_class: type[Net], **options: Any) -> Net:
        own = next((bind(NetState, block, "state") for block in self.definition.blocks("state")), NetState())
        level = next(level for level in (self.state.level, own.level, 0) if level is not None)
        phase = self.state.phase or own.phase or self.phase
        return net_class(self.definition, phase=phase, level=level, stages=self.state.stage, **options)


def train_source(solver: Message, params: SolverParams, level: int | None, stages: Iterable[str]) -> NetSource:
    definition = next(_definitions(solver, "net", "net_param", "train_net", "train_net_param"))
    state = params.train_state
    level = state.level if level is None else level
    return NetSource(definition, "train", NetState(phase=state.phase, level=level, stage=[*state.stage, *stages]))


def test_sources(solver: Message, params: SolverParams) -> list[NetSource]:
    """One for each `test_iter`: first the nets that are only for testing, then the shared one as often as needed."""
    definitions, wanted = list(_definitions(solver, "test_net_param", "test_net")), len(params.test_iter)
    if len(definitions) < wanted and (shared := next(_definitions(solver, "net", "net_param"), None)):
        definitions += [shared] * (wanted - len(definitions))
    if len(definitions) != wanted:
        fact = f"the solver has {wanted} test_iter for {len(definitions)} test net(s); give one for each"
        raise ParameterError(fact, solver.place)
    if len(params.test_state) not in (0, wanted):
        fact = f"the solver has {len(params.test_state)} test_state for {wanted} test net(s); give one for each"
        raise ParameterError(fact, solver.place)
    states = params.test_state or [NetState()] * wanted
    return [NetSource(definition, "test", state) for definition, state in zip(definitions, states, strict=True)]


def _definitions(solver: Message, *fields: str) -> Iterator[Message]:
    for entry in (entry for field in fields for entry in solver.all(field)):
        if isinstance(entry.value, Message):
            yield entry.value
        elif (path := find_path(entry.value, solver.place)).is_file():
            yield read_prototxt(path)
        else:
            fact = f"{entry.name} {quote(entry.value)} is no file, in the working directory or beside the solver"
            raise FileError(fact, solver.place_of(entry))
