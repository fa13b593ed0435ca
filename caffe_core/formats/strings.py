"""The quoted strings of protobuf's text format, whose escapes stand for bytes of UTF-8."""

import re

QUOTED = r"""(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""

_QUOTED_OR_COMMENT = re.compile(rf"({QUOTED})|#.*")
_PIECE = re.compile(
    rb"""( (?: \\[0-3][0-7]{2} | \\x[0-9a-fA-F]{2} | \\[abfnrtv\\'"] | [^\\]++ )++ )  # Python reads these alike
    | \\ (?: ([0-7]{1,3}) | [xX]([0-9a-fA-F]{1,2}) | (u[0-9a-fA-F]{4}|U00[0-9a-fA-F]{6}) | (.) )""",
    re.VERBOSE,
)


def read_strings(text: str) -> str:
    """Adjacent strings, joined. Raises `UnicodeError` for bytes that are not UTF-8, `ValueError` for a bad escape."""
    joined = bytearray()
    for found in _QUOTED_OR_COMMENT.finditer(text):
        inside = (found[1] or "")[1:-1].encode(errors="surrogateescape")
        for piece in _PIECE.finditer(inside):
            joined += _unescaped(piece)
    return joined.decode()


def write_string(text: str) -> str:
    return f'"{"".join(map(_escape, text))}"'


def _unescaped(piece: re.Match[bytes]) -> bytes:
    stretch, octal, hexadecimal, code_point, other = piece.groups()
    if stretch:
        return stretch.decode("unicode_escape").encode("latin-1")
    if code_point:
        return chr(int(code_point[1:], 16)).encode()
    if other == b"?":
        return other
    if other:
        raise ValueError(other)
    return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])


def _escape(char: str) -> str:
    if char in '"\\':
        return "\\" + char
    return char if char.isprintable() else "".join(f"\\{byte:03o}" for byte in char.encode())
