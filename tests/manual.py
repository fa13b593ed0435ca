"""Follows a page of the manual as a reader would, block by block, in a copy of the examples.

- A block with `title="NAME"` is saved under that name.
- A `python` block runs, and later ones see its names.
- A `console` block's `$` commands run, and must print the lines below them, where `...` stands for anything.
- An `sh` block is commands alone.
- A command that ends in a comment `# needs ...` is left out.
"""

import importlib
import io
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from caffe_cli.main import main

ROOT = Path(__file__).parents[1]

_BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
_PROSE = ("text", "protobuf")


def follow(page, name, folder):
    """It changes the working directory, the path and imported modules, so it wants a process of its own."""
    torch.set_num_threads(1)  # as in conftest.py
    _move_into(folder)
    names = {"__name__": "__main__"}
    for block in _BLOCK.finditer(page):
        language, title, text = block.groups()
        if title:
            Path(title).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile("\n" * page.count("\n", 0, block.start(3)) + text, name, "exec"), names)
        elif language in ("sh", "console"):
            for command, expected in _commands(text, language):
                _check(command, expected, _run(command))
                site.addsitedir(os.environ["PIP_TARGET"])
        else:
            assert language in _PROSE, f'a block in "{language}" would go untested'
        importlib.invalidate_caches()


def _move_into(folder):
    made_by_readers = (ROOT / "examples/.gitignore").read_text(encoding="utf-8").split()
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns(*made_by_readers))
    os.chdir(folder)
    sys.path.insert(0, "")  # as in an interactive session
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # pip installs a page's own package into the folder, with no network. It reads the last setting as "no isolation".
    os.environ.update(PIP_TARGET=str(folder / "site"), PIP_NO_INDEX="1", PIP_NO_DEPS="1", PIP_NO_BUILD_ISOLATION="0")


def _commands(text, language):
    """Each command that can run here, with the lines that it should print."""
    prompt = r"\$ " if language == "console" else ""
    for command, printed in re.findall(rf"(?m)^{prompt}(.+)\n((?:(?!{prompt}).*\n)*)", text.replace("\\\n", "")):
        if "# needs " not in command:
            yield command, printed.splitlines()


def _run(command):
    """What it prints. `caffe` runs in this process, since importing torch takes longer than most commands do."""
    program, *arguments = shlex.split(command, comments=True)
    if program == "cd":
        os.chdir(*arguments)
        return ""
    status, printed = _caffe(arguments) if program == "caffe" else _shell(command)
    assert not status, f"{command}\nfailed with\n{printed}"
    return printed


def _caffe(arguments):
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        try:
            main(arguments)
        except SystemExit as ending:
            return ending.code, printed.getvalue()


def _shell(command):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, shell=True, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.returncode, done.stdout.decode()


def _check(command, expected, printed):
    """The lines must come in their order. Others may come between them, words may follow, and spaces count as one."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for wanted in expected:
        pattern = ".*".join(re.escape(part) for part in " ".join(wanted.split()).split("...")) + r"(?!\S)"
        assert any(re.match(pattern, line) for line in lines), f"{command}\nshould print\n{wanted}\nin\n{printed}"
