"""Protobuf's text format, read into a `Message` and written back.

protobuf's own `text_format` needs a schema, keeps no positions, and cannot tell an unknown block from a typo.
"""

import os
import re
import sys
from collections.abc import Iterator

from caffe_core.errors import FileError, Place, quote
from caffe_core.formats.files import StrPath, read_text
from caffe_core.formats.message import Entry, Message, Quoted

DEEPEST_NESTING = 100
MOST_LAYERS = 100_000

_TOKEN = re.compile(
    r"""(?:\s+|\#[^\n]*)*+
    ( "(?:[^"\\\n]+|\\.)*+" | '(?:[^'\\\n]+|\\.)*+'    # a string
    | (?:-\s*+)?[\w.]+(?:(?<=[\d.][eE])[+-]\w+)?       # a name, an enum or a number
    | .                                                # punctuation, or a mistake
    | \Z )""",
    re.VERBOSE,
)
_WORD = re.compile(r"(-\s*)?[\w.]")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))")
_LETTER_ESCAPES = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_CLOSERS = {"{": "}", "<": ">"}
_HINTS = {
    r"[“”‘’„]": "use straight quotes around a string",  # noqa: RUF001
    r"/": "a comment starts with #",
    r"[}>]": "this brace closes nothing; there may be one too many above",
    r"=": "a field is written as name: value",
    r"[\udc80-\udcff]": "save the file as UTF-8",
}


def read_prototxt(path: StrPath) -> Message:
    return parse_prototxt(read_text(path), os.fspath(path))


def parse_prototxt(text: str, file: str | None = None) -> Message:
    """Parses `text`. Errors, then and later, name `file`."""
    try:
        return Message(_Parser(text, file).entries(opener=None, depth=0), file)
    except MemoryError:
        pass  # the traceback holds all that was read
    raise FileError("there is not enough memory to read this much text; keep weights in a caffemodel", Place(file))


def format_prototxt(message: Message) -> str:
    return "".join(_lines(message, ""))


class _Parser:
    def __init__(self, text: str, file: str | None) -> None:
        self.text, self.file = text, file
        self.matches = _TOKEN.finditer(text)
        self.token, self.offset, self.line = "", 0, 1
        self.advance()

    def advance(self) -> str:
        """Moves to the next token, and returns the one that it leaves."""
        passed, match = self.token, next(self.matches)
        self.line += self.text.count("\n", self.offset, match.start(1))
        self.token, self.offset = match[1], match.start(1)
        return passed

    def take(self, *tokens: str) -> bool:
        return self.token in tokens and bool(self.advance())

    def entries(self, opener: Entry | None, depth: int) -> tuple[Entry, ...]:
        """Reads up to the brace that matches `opener`, or to the end of the text."""
        closer = _CLOSERS[str(opener.value)] if opener else ""
        entries: list[Entry] = []
        layers = 0
        while self.token != closer:
            if opener and not self.token:
                raise self.error(f'the brace that opens "{opener.name}" is never closed', opener.line)
            if not self.token.isidentifier():
                decimal_comma = self.token[0].isdigit() and self.text[self.offset - 1] == ","
                raise self.unexpected("a field's name", "write decimals with a point, not a comma" * decimal_comma)
            line, name = self.line, sys.intern(self.advance())
            # Counted here, since reading the rest of such a file could take a minute.
            if name in ("layer", "layers") and (layers := layers + 1) > MOST_LAYERS:
                raise self.error(f"the net has more layers than the limit of {MOST_LAYERS:,}")
            if not self.take(":") and self.token not in ("{", "<", "["):
                raise self.unexpected(f'":" or "{{" after {quote(name)}')
            if self.take("["):
                entries += self.listed(name, depth)
            else:
                entries.append(Entry(name, self.value(name, line, depth), line))
            self.take(",", ";")
        return tuple(entries)

    def listed(self, name: str, depth: int) -> list[Entry]:
        entries: list[Entry] = []
        while not self.take("]"):
            if entries and not self.take(","):
                raise self.unexpected('"," or "]"')
            line = self.line
            entries.append(Entry(name, self.value(name, line, depth), line))
        return entries

    def value(self, name: str, line: int, depth: int) -> str | Message:
        if self.token in _CLOSERS:
            if depth == DEEPEST_NESTING:
                raise self.error(f"blocks are nested over {DEEPEST_NESTING} deep; are closing braces missing?")
            entries = self.entries(Entry(name, self.advance(), line), depth + 1)
            self.advance()
            return Message(entries, self.file, line)
        if self.at_string():
            return self.string()
        if not _WORD.match(self.token):
            raise self.unexpected(f"a value for {quote(name)}")
        return "".join(self.advance().split())

    def at_string(self) -> bool:
        return len(self.token) > 1 and self.token[0] in "\"'"

    def string(self) -> Quoted:
        line, parts = self.line, []
        try:
            while self.at_string():
                parts.append(_ESCAPE.sub(_unescape, self.advance()[1:-1].encode(errors="surrogateescape")))
            return Quoted(b"".join(parts).decode())
        except UnicodeError as error:
            raise self.error("the string is not UTF-8; save the file as UTF-8", line) from error
        except (KeyError, ValueError, OverflowError) as error:
            raise self.error(r"the string has a bad escape; write a backslash as \\", line) from error

    def unexpected(self, expected: str, hint: str = "") -> FileError:
        if self.token in ('"', "'"):
            return self.error("a string has no closing quote on its line")
        hint = hint or next((hint for pattern, hint in _HINTS.items() if re.match(pattern, self.token)), "")
        found = quote(self.token) if self.token else "the end of the file"
        return self.error(f"expected {expected}, found {found}" + (f"; {hint}" if hint else ""))

    def error(self, fact: str, line: int | None = None) -> FileError:
        return FileError(fact, Place(self.file, line or self.line))


def _unescape(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, short, long, letter = escape.groups()
    if short or long:
        return chr(int(short or long, 16)).encode()
    return bytes([int(octal, 8) if octal else int(hexadecimal, 16) if hexadecimal else _LETTER_ESCAPES[letter[0]]])


def _escape(char: str) -> str:
    if char in '"\\':
        return "\\" + char
    return char if char.isprintable() else "".join(f"\\{byte:03o}" for byte in char.encode())


def _lines(message: Message, indent: str) -> Iterator[str]:
    for name, value, _ in message.entries:
        if isinstance(value, Message):
            yield f"{indent}{name} {{\n"
            yield from _lines(value, indent + "  ")
            yield f"{indent}}}\n"
        elif isinstance(value, Quoted):
            yield f'{indent}{name}: "{"".join(map(_escape, value))}"\n'
        else:
            yield f"{indent}{name}: {value}\n"
