"""Keeps the layers whose `include` and `exclude` rules allow a phase, level and set of stages."""

from collections.abc import Collection
from dataclasses import dataclass

from caffe_core.errors import ParameterError, Problems
from caffe_core.formats.definition import LayerDefinition, NetDefinition, NetStateRule
from caffe_core.layer import Phase


@dataclass(frozen=True)
class State:
    phase: Phase
    level: int
    stages: Collection[str]

    def meets(self, rule: NetStateRule) -> bool:
        return (
            rule.phase in (None, "ALL", "NONE", self.phase.upper())
            and (rule.min_level is None or self.level >= rule.min_level)
            and (rule.max_level is None or self.level <= rule.max_level)
            and all(stage in self.stages for stage in rule.stage)
            and not any(stage in self.stages for stage in rule.not_stage)
        )


def filter_layers(net: NetDefinition, asked: State, problems: Problems) -> list[LayerDefinition]:
    """The caller's phase and level replace the file's; the caller's stages add to the file's."""
    state = State(asked.phase, asked.level, {*asked.stages, *net.fields.state.stage})
    kept = []
    for layer in net.layers:
        include, exclude = layer.fields.include, layer.fields.exclude
        if include and exclude:
            problems.append(ParameterError("has both include and exclude rules; keep one kind", layer.place))
        if any(map(state.meets, include)) if include else not any(map(state.meets, exclude)):
            kept.append(layer)
    return kept
