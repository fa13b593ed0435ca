"""Options that go together, declared once for every command that takes them."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from typer import Option

import caffe_core
from caffe_cli import options
from caffe_cli.terminal import size_text


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """typer knows only single options, so it is shown the fields of each parameter that is a dataclass."""
    declared = inspect.signature(command, eval_str=True).parameters
    kinds = {name: parameter.annotation for name, parameter in declared.items()}
    groups = {name: inspect.signature(kinds[name]) for name in kinds if is_dataclass(kinds[name])}
    shown = [parameter for name, parameter in declared.items() if name not in groups]
    shown += [field for group in groups.values() for field in group.parameters.values()]

    @functools.wraps(command)
    def gather(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = kinds[name](**{field: given.pop(field) for field in group.parameters})
        command(**given)

    vars(gather)["__signature__"] = inspect.Signature(shown)
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return gather


def _step(metavar: str, text: str) -> object:
    return Option(help=text, metavar=metavar, rich_help_panel="Preprocessing", show_default=False)


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """The text from which a `Preprocessing` is made."""

    mean: Annotated[
        str | None, _step("VALUES|FILE", "To subtract: 104,117,123 in the net's channel order, or a mean file.")
    ] = None
    scale: Annotated[str | None, _step("NUMBER", "Multiplies pixels (0 to 255), after the mean: 1/255.")] = None
    channel_order: Annotated[str | None, _step("ORDER", "bgr, as Caffe reads images (the default), or rgb.")] = None
    resize: Annotated[
        str | None,
        _step("SIZE", "HEIGHTxWIDTH, the shorter side before a crop, or none. By default the net's input size."),
    ] = None
    crop: Annotated[str | None, _step("SIZE", "The centre to keep: HEIGHTxWIDTH, or one side of a square.")] = None

    @property
    def given(self) -> dict[str, str]:
        return {name: text for name, text in vars(self).items() if text is not None}

    def for_model(self, model: "caffe_core.Model") -> "ImageOptions":
        """What a packaged model stores stands in for any option that was not given."""
        if (stored := model.preprocessing) is None:
            return self
        mean = ",".join(map(str, stored.mean)) if isinstance(stored.mean, tuple) else stored.mean
        packaged = ImageOptions(
            mean=str(mean) if mean else None,
            scale=str(stored.scale),
            channel_order="rgb" if stored.channels == "RGB" else "bgr",
            resize=size_text(stored.resize) if isinstance(stored.resize, tuple) else str(stored.resize or "none"),
            crop=stored.crop and size_text(stored.crop),
        )
        return replace(packaged, **self.given)


@dataclass(frozen=True, kw_only=True)
class StateOptions:
    level: Annotated[int | None, options.LEVEL] = None
    stage: Annotated[str | None, options.STAGE] = None

    @property
    def state(self) -> dict[str, Any]:
        """As keywords of `Net`."""
        return {"level": self.level or 0, "stages": options.stages(self.stage or "")}

    def for_model(self, model: "caffe_core.Model") -> Self:
        """What a packaged model stores stands in for any option that was not given."""
        return replace(
            self,
            level=model.level if self.level is None else self.level,
            stage=",".join(model.stages) if self.stage is None else self.stage,
        )


@dataclass(frozen=True, kw_only=True)
class NetOptions(StateOptions):
    device: options.Device = "cpu"
    precision: options.Precision = "fp32"

    def load(self, prototxt: Path, weights: Path | None, **keywords: Any) -> "caffe_core.Net":
        """Further keywords of `Net` win over the options."""
        chosen = {**self.state, "device": self.device, "precision": self.precision}
        return caffe_core.Net(prototxt, weights, **chosen | keywords)
