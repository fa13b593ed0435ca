"""What several tests of the command share."""

import contextlib
import io
import os
import resource
import signal
import sys
from pathlib import Path

from caffe_cli.main import main
from tests.building import net_of


def model_of(*lines):
    Path("net.prototxt").write_text("\n".join(lines))
    net_of(*lines).save_weights("weights")
    return "net.prototxt", "weights"


def run_in_little_room(arguments, folder, room, *, killed, report):
    """For a process of its own. Writing a file past `room` bytes fails, or kills the process on the spot."""
    os.chdir(folder)
    sys.dont_write_bytecode = True
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    with contextlib.redirect_stderr(printed := io.StringIO()), contextlib.redirect_stdout(printed):
        try:
            main(arguments)
        finally:
            report.send(printed.getvalue())
