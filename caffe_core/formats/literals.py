"""The values of protobuf's text format, which differ from Python's: `010`, `0x10`, `1e-3f`, `t`."""

import math
import re
from array import array
from collections.abc import Sequence

from caffe_core.errors import ParameterError, did_you_mean, quote
from caffe_core.formats.message import Numbers, Quoted

DECIMAL = r"-?+(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?+|\.[0-9]++)(?:[eE][+-]?+[0-9]++)?+[fF]?+"

_INTEGER = re.compile(r"-?(?:(0[xX][0-9a-fA-F]{1,16})|(0[0-7]{0,22})|[1-9][0-9]{0,19})")
_FLOAT = re.compile(rf"({DECIMAL})|-?(?:inf|infinity|nan)", re.I | re.ASCII)
_PIECE = re.compile(r"[^,].{0,65535}[^,]*")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_LARGEST_FLOAT = 3.4028235677973366e38


def to_int(text: str) -> int:
    match = _INTEGER.fullmatch(_unquoted(text))
    if not match:
        raise ParameterError(f"must be a whole number, not {quote(text)}")
    number = int(text, 16 if match[1] else 8 if match[2] else 10)
    if not -(2**63) <= number < 2**63:
        raise ParameterError(f"is too large: {text}")
    return number


def to_float(text: str) -> float:
    match = _FLOAT.fullmatch(_unquoted(text))
    if not match:
        raise ParameterError(f"must be a number, not {quote(text)}")
    number = float(text.rstrip("fF") if match[1] else text)
    return math.copysign(math.inf, number) if abs(number) >= _LARGEST_FLOAT else number  # Caffe's are fp32


def to_floats(text: str) -> Sequence[float]:
    """One number or a run of them, at four bytes each. A list of a whole run would take eight times as much."""
    if not isinstance(text, Numbers):
        return array("f", [to_float(text)])
    floats = array("f")
    for piece in _PIECE.finditer(text):
        floats.fromlist(list(map(float, piece[0].split(","))))
    return floats


def to_bool(text: str) -> bool:
    if _unquoted(text).lower() not in _BOOLEANS:
        raise ParameterError(f"must be true or false, not {quote(text)}")
    return _BOOLEANS[text.lower()]


def to_choice(text: str, choices: Sequence[str], first_number: int = 0) -> str:
    """An enum's name, from its name in any letter case or from its number."""
    for number, choice in enumerate(choices, first_number):
        if text.lower() in (choice.lower(), str(number)):
            return choice
    raise ParameterError(f"must be one of {', '.join(choices)}, not {quote(text)}{did_you_mean(text, choices)}")


def _unquoted(text: str) -> str:
    if isinstance(text, Quoted):
        raise ParameterError(f"is not a string; write it without the quotes around {quote(text)}")
    return text
