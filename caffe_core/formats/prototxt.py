"""Protobuf's text format, read into a `Message` and written back.

protobuf's own `text_format` needs a schema, keeps no positions, and cannot tell an unknown block from a typo.
"""

import os
import re
import string
import sys
from collections.abc import Iterator

from caffe_core.errors import FileError, Place, quote
from caffe_core.formats.files import StrPath, read_text
from caffe_core.formats.literals import DECIMAL
from caffe_core.formats.message import Entry, Message, Numbers, Quoted
from caffe_core.formats.strings import QUOTED, read_strings, write_string

DEEPEST_NESTING = 100
MOST_LAYERS = 100_000
# Fields cost time and memory by their number, and 64 MiB could hold thirty million.
MOST_FIELDS = 2_000_000
MOST_FIELDS_IN_A_BLOCK = 250_000

# One match reads a whole field, since a step of Python for each token takes twice as long.
# Each pattern starts at a token, and takes the gap after its last.
_GAP = r"\s*+(?:\#.*+\s*+)*+"
_WORD = r"(?:-\s*+)?+[\w.]++(?:(?<=[\d.][eE])[+-]\w++)?+"
_SCALAR = rf"""(?: "(?P<plain>[^"\\\n\ud800-\udfff]*+)" {_GAP} (?!["'])
                 | (?P<strings>(?:{QUOTED} {_GAP})++)
                 | (?P<word>{_WORD}) {_GAP} )"""
_FIELD = re.compile(
    rf"""(?P<name>[^\W\d]\w*+) {_GAP} (?: : {_GAP} | (?=[{{<\[]) )
    (?: (?P<bracket>[{{<\[]) {_GAP} | {_SCALAR} [,;]?+ {_GAP} )""",
    re.VERBOSE,
)
_ITEM = re.compile(rf"(?P<bracket>[{{<]) {_GAP} | {_SCALAR}", re.VERBOSE)
_TOKEN = re.compile(rf"({QUOTED}|{_WORD}|.|\Z){_GAP}")
_SPACE = re.compile(_GAP)
_SEPARATOR = re.compile(rf"{_GAP}[,;]?+{_GAP}")

_NUMBER = rf"{DECIMAL}(?![\w.])"
_LISTED_RUN = re.compile(rf"{_NUMBER}(?:\s*+,\s*+{_NUMBER})*+", re.ASCII)
_REPEATED_RUNS = {
    name: re.compile(rf"{_NUMBER}(?:\s*+[,;]?+\s*+{name}\s*+:\s*+{_NUMBER})*+", re.ASCII)
    for name in ("data", "diff", "double_data", "double_diff")
}
_FROM_LISTED = str.maketrans("", "", f"{string.whitespace}fF")
_FROM_REPEATED = str.maketrans(":", ",", f"{string.whitespace}fF,;")

_LAYERS = ("layer", "layers")
_CLOSERS = {"{": "}", "<": ">"}
_HINTS = {
    r"[“”‘’„]": "use straight quotes around a string",  # noqa: RUF001
    r"/[/*]": "a comment starts with #",
    r"[/*%]": "a value is one plain number, with no arithmetic",
    r"\+": "write the number without a plus sign",
    r"<{7}": "a merge conflict was left in the file",
    r"=": "a field is written as name: value",
    r"[\udc80-\udcff]": "save the file as UTF-8",
}


def read_prototxt(path: StrPath) -> Message:
    return parse_prototxt(read_text(path), os.fspath(path))


def parse_prototxt(text: str, file: str | None = None) -> Message:
    """Parses `text`. Errors, then and later, name `file`."""
    return _Parser(text, file).document()


def format_prototxt(message: Message) -> str:
    return "".join(_lines(message, ""))


class _Parser:
    def __init__(self, text: str, file: str | None) -> None:
        self.text, self.file = text, file
        self.offset, self.line = 0, 1
        self.open: list[tuple[str, int]] = []
        """The name and line of each block that is being read, from the outermost."""
        self.fields = 0

    def document(self) -> Message:
        self.skip(_SPACE, 0)
        entries = self.entries()
        if self.offset < len(self.text):
            raise self.bad_field()
        return Message(entries, self.file)

    def entries(self) -> tuple[Entry, ...]:
        """Reads up to the first thing that is not a field."""
        entries: list[Entry] = []
        layers = 0
        in_blob = len(self.open) > 1 and self.open[-1][0] == "blobs" and self.open[-2][0] in _LAYERS
        while field := _FIELD.match(self.text, self.offset):
            name, line = sys.intern(field["name"]), self.line
            # Counted here too, so that the rest of such a file is not read.
            if name in _LAYERS and (layers := layers + 1) > MOST_LAYERS:
                raise self.error(f"the net has more layers than the limit of {MOST_LAYERS:,}")
            holds_runs = in_blob and name in _REPEATED_RUNS
            if field["bracket"] == "[":
                self.move(field.end())
                self.listed(entries, name, holds_runs)
            elif holds_runs and field["word"] and (run := _REPEATED_RUNS[name].match(self.text, field.start("word"))):
                self.add(entries, Entry(name, Numbers(run[0].replace(name, "").translate(_FROM_REPEATED)), line))
                self.skip(_SEPARATOR, run.end())
            else:
                self.add(entries, Entry(name, self.value(name, field, _SEPARATOR), line))
        return tuple(entries)

    def listed(self, entries: list[Entry], name: str, holds_runs: bool) -> None:
        before = len(entries)
        while not self.text.startswith("]", self.offset):
            if len(entries) > before and not self.take(","):
                raise self.unexpected('"," or "]"')
            line = self.line
            if holds_runs and (run := _LISTED_RUN.match(self.text, self.offset)):
                self.add(entries, Entry(name, Numbers(run[0].translate(_FROM_LISTED)), line))
                self.skip(_SPACE, run.end())
            elif item := _ITEM.match(self.text, self.offset):
                self.add(entries, Entry(name, self.value(name, item, _SPACE), line))
            else:
                raise self.unexpected(f"a value for {quote(name)}")
        self.skip(_SEPARATOR, self.offset + 1)

    def value(self, name: str, match: re.Match[str], after_block: re.Pattern[str]) -> str | Message:
        bracket, plain, strings, word = match.groups()[-4:]
        line = self.line
        self.move(match.end())
        if word:
            return "".join(word.split()) if word[0] == "-" else word
        if bracket:
            block = self.block(name, line, _CLOSERS[bracket])
            self.skip(after_block, self.offset + 1)
            return block
        return Quoted(self.unescaped(strings, line) if strings else plain)

    def block(self, name: str, line: int, closer: str) -> Message:
        """Reads up to the closing brace."""
        if len(self.open) == DEEPEST_NESTING:
            first, opened = self.open[0]
            raise self.error(
                f"blocks are nested over {DEEPEST_NESTING} deep; is {quote(first)} on line {opened} never closed?", line
            )
        self.open.append((name, line))
        entries = self.entries()
        if self.offset == len(self.text):
            raise self.error(f"the brace that opens {quote(name)} is never closed", line)
        if self.text[self.offset] != closer:
            raise self.bad_field()
        self.open.pop()
        return Message(entries, self.file, line)

    def unescaped(self, strings: str, line: int) -> str:
        try:
            return read_strings(strings)
        except UnicodeError as error:
            raise self.error("the string is not UTF-8; save the file as UTF-8", line) from error
        except ValueError as error:
            raise self.error(r"the string has a bad escape; write a backslash as \\", line) from error

    def add(self, entries: list[Entry], entry: Entry) -> None:
        entries.append(entry)
        self.fields += 1
        if len(entries) > MOST_FIELDS_IN_A_BLOCK or self.fields > MOST_FIELDS:
            where, limit = (
                ("the text", MOST_FIELDS) if self.fields > MOST_FIELDS else ("a block", MOST_FIELDS_IN_A_BLOCK)
            )
            raise self.error(f"at {quote(entry.name)}, {where} has more fields than the limit of {limit:,}", entry.line)

    def move(self, offset: int) -> None:
        self.line += self.text.count("\n", self.offset, offset)
        self.offset = offset

    def skip(self, optional: re.Pattern[str], start: int) -> None:
        self.move(match.end() if (match := optional.match(self.text, start)) else start)

    def token(self) -> str:
        return match[1] if (match := _TOKEN.match(self.text, self.offset)) else ""

    def take(self, token: str) -> bool:
        if found := self.text.startswith(token, self.offset):
            self.skip(_SPACE, self.offset + len(token))
        return found

    def bad_field(self) -> FileError:
        """Goes token by token through what should have been a field, to say where it fails."""
        name = self.token()
        if name in _CLOSERS.values() and not self.open:
            return self.error(f'this "{name}" closes nothing; there may be one closing brace too many above')
        if not name.isidentifier():
            decimal_comma = name[0].isdigit() and self.text[self.offset - 1] == ","
            return self.unexpected("a field's name", "write decimals with a point, not a comma" * decimal_comma)
        self.take(name)
        return self.unexpected(f"a value for {quote(name)}" if self.take(":") else f'":" or "{{" after {quote(name)}')

    def unexpected(self, expected: str, hint: str = "") -> FileError:
        token = self.token()
        if token in ('"', "'"):
            return self.error("a string has no closing quote on its line")
        ahead = self.text[self.offset : self.offset + 10]
        hint = hint or next((hint for pattern, hint in _HINTS.items() if re.match(pattern, ahead)), "")
        if re.match(QUOTED, token):
            found = f"the string {quote(token[1:-1])}"
        else:
            found = quote(token) if token else "the end of the file"
        return self.error(f"expected {expected}, found {found}" + (f"; {hint}" if hint else ""))

    def error(self, fact: str, line: int | None = None) -> FileError:
        return FileError(fact, Place(self.file, line or self.line))


def _lines(message: Message, indent: str) -> Iterator[str]:
    for name, value, _ in message.entries:
        if isinstance(value, Message):
            yield f"{indent}{name} {{\n"
            yield from _lines(value, indent + "  ")
            yield f"{indent}}}\n"
        elif isinstance(value, Numbers):
            yield f"{indent}{name}: [{value}]\n"
        else:
            yield f"{indent}{name}: {write_string(value) if isinstance(value, Quoted) else value}\n"
