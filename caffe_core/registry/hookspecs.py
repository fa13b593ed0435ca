"""The hooks that a plugin may implement. Mark each implementation with `@caffe_core.hookimpl`.

A plugin is a module. An entry point names it, and it is imported only when that name is asked for:

    [project.entry-points."caffe_core.layers"]      # one for each layer type
    Mish = "caffe_mish"
    [project.entry-points."caffe_core.fillers"]     # one for each filler type
    [project.entry-points."caffe_core.commands"]    # one for each module with subcommands
    [project.entry-points."caffe_core.models"]      # one for each packaged model
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from pathlib import Path

    from caffe_core.fillers import Fill
    from caffe_core.layer import LayerClass
    from caffe_core.net.plan import Pass

PROJECT = "caffe_core"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def caffe_layers() -> Iterable[LayerClass]:
    """The layer classes of this module.

    Several classes may offer one type. A layer goes to the class whose arity and blocks fit it: one that
    reads a block that is present is preferred, and a base class to its subclass. So to add a field to a
    standard block, subclass the layer and its parameters.
    """
    raise NotImplementedError


@hookspec
def caffe_passes() -> Iterable[Pass]:
    """Passes that turn the plain plan into the tuned one.

    Offer a pass from the module of the layer that it rewrites, so that it loads with that layer. Several
    modules may offer the same pass, which then runs once.
    """
    raise NotImplementedError


@hookspec
def caffe_fillers() -> Mapping[str, Fill]:
    """Filler types by name: functions that take a tensor and its `Filler` block, and fill it in place."""
    raise NotImplementedError


@hookspec
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    """Subcommands of `caffe` by name: functions whose annotations declare their options, as typer reads them.

    `caffe --help` imports this module, so it should import torch only inside its functions.
    """
    raise NotImplementedError


@hookspec
def caffe_models() -> Mapping[str, Path]:
    """The manifest of each packaged model by name: a `Model` as JSON. `caffe bundle` writes such plugins."""
    raise NotImplementedError
