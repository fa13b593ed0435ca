"""Makes things go wrong halfway: a full disk or a kill during a save, and Ctrl-C at any line."""

import itertools
import os
import resource
import signal
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

from caffe_core import FileError

ROOM = 20
"""Bytes that a file may take."""


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@contextmanager
def _little_room(on_overrun):
    handler, limits = signal.signal(signal.SIGXFSZ, on_overrun), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def assert_mishaps_spare_the_earlier_file(save, name):
    """`save` writes the file `name` in the working directory."""
    save()
    earlier = files()
    with (
        pytest.raises(FileError, match=f"^{name}: cannot write the file: File too large$"),
        _little_room(signal.SIG_IGN),
    ):
        save()
    assert files() == earlier

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking beside threads
        child = os.fork()
    if not child:
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with _little_room(signal.SIG_DFL):  # the kernel then ends the process within its write
                save()
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
    left = files()
    assert {path: left.pop(path) for path in earlier} == earlier
    assert [len(contents) for contents in left.values()] == [ROOM]


def interrupted_at_each_line(work, package):
    """Runs `work` with a Ctrl-C at the first line that it runs of a package, then at the second, and so on."""
    for line in itertools.count():
        lines = itertools.count()

        def trace(frame, event, argument, line=line, lines=lines):
            if event == "line" and next(lines) == line:
                signal.raise_signal(signal.SIGINT)
            return trace if frame.f_globals.get("__name__", "").partition(".")[0] == package else None

        tracer, handler = sys.gettrace(), signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.settrace(trace)
        try:
            work()
            return
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
            signal.signal(signal.SIGINT, handler)
        yield
