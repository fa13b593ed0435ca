"""Every refusal is a `CaffeError` that says where, what was found and what to do."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

LONGEST_QUOTE = 120
LONGEST_SUMMARY = 1500
MOST_PROBLEMS = 1000


def printable(text: str) -> str:
    """Spells out control characters, so that text from a file cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote(text: str) -> str:
    """Text from a file as it stands in a message: quoted, printable and short."""
    return f'"{printable(text[:LONGEST_QUOTE])}{"..." if len(text) > LONGEST_QUOTE else ""}"'


def quote_all(names: Iterable[str], most: int = 10) -> str:
    """A list of names for a message, cut short if it is long."""
    names = list(names)
    return ", ".join(map(quote, names[:most])) + (f" and {len(names) - most:,} more" if names[most:] else "")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message that offers the nearest choice, or nothing if none is near."""
    spellings = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower()[:LONGEST_QUOTE], spellings, n=1, cutoff=0.7)
    return f"; did you mean {quote(spellings[nearest[0]])}?" if nearest else ""


@dataclass(frozen=True, slots=True)
class Place:
    """Where in a user's files something stands. Any part may be unknown."""

    file: str | None = None
    line: int | None = None
    layer: str | None = None

    def __str__(self) -> str:
        parts = []
        if self.file or self.line:
            parts.append(printable(self.file or "<text>") + (f":{self.line}" if self.line else ""))
        if self.layer is not None:
            parts.append(f"layer {quote(self.layer)}")
        return ": ".join(parts)


class CaffeError(Exception):
    """The base of every refusal. A layer states the fact; the net adds the place."""

    def __init__(self, fact: str, place: Place | None = None) -> None:
        super().__init__(fact)
        self.fact = fact
        self.place = place or Place()
        self._parts: tuple[CaffeError, ...] = ()

    @property
    def problems(self) -> tuple[CaffeError, ...]:
        """Each problem that this error reports; its message shows only the first few."""
        return self._parts or (self,)

    def at(self, place: Place) -> Self:
        """Fills in what the error does not yet know about its place."""
        for problem in self.problems:
            known = problem.place
            position = known if known.file or known.line else place
            layer = place.layer if known.layer is None else known.layer
            problem.place = Place(position.file, position.line, layer)
        return self

    @staticmethod
    def of_all(problems: Sequence[CaffeError]) -> CaffeError:
        """One error for several problems, of their own class if they share one."""
        if len(problems) == 1:
            return problems[0]
        kinds = {type(problem) for problem in problems}
        error = (kinds.pop() if len(kinds) == 1 else CaffeError)(f"{len(problems):,} problems")
        error._parts = tuple(problems)
        return error

    def __str__(self) -> str:
        if not self._parts:
            return ": ".join(filter(None, (str(self.place), self.fact)))
        text = f"{self.fact}:\n{self._parts[0]}"
        for shown, problem in enumerate(self._parts[1:], start=1):
            if len(text) + len(str(problem)) > LONGEST_SUMMARY:
                return f"{text}\nand {len(self._parts) - shown:,} more"
            text += f"\n{problem}"
        return text


class FileError(CaffeError):
    """A file cannot be read or written, or is not what it should be."""


class ParameterError(CaffeError):
    """A field or an argument is unknown, missing or out of range."""


class WiringError(CaffeError):
    """Bottoms, tops or shared weights do not connect."""


class ShapeError(CaffeError):
    """A layer cannot work on bottoms of these shapes."""


class WeightsError(CaffeError):
    """Stored weights do not fit the net."""


class InputError(CaffeError):
    """What was passed to a net is not what it takes."""


class UnknownNameError(CaffeError, KeyError):
    """A net has no blob or layer of this name."""


class NotFiniteError(CaffeError):
    """A blob holds NaN or infinity."""


class CancelledError(CaffeError):
    """A pass was stopped on request."""


class DeviceError(CaffeError):
    """The device, or a precision on it, is not available."""


class MissingLayerError(CaffeError):
    """No installed package provides a layer type."""


class BrokenPluginError(CaffeError):
    """A package is installed but fails to load."""


class AmbiguousLayerError(CaffeError):
    """Two unrelated classes both fit a layer."""


class Problems(list[CaffeError]):
    """Gathers errors, so that a user can mend them all in one go."""

    def note(self, error: CaffeError, place: Place) -> None:
        """Adds an error that was found at `place`. Raises them all once there are too many to go on."""
        # A traceback would tie the frames, and so the net being built, into a cycle with this list.
        self.extend(problem.with_traceback(None) for problem in error.with_traceback(None).at(place).problems)
        if len(self) >= MOST_PROBLEMS:
            raise CaffeError.of_all(self) from None

    def at(self, place: Place) -> AbstractContextManager[None, bool]:
        """Notes a `CaffeError` raised in the block, and carries on after it."""
        return _Noting(self, place)

    def raise_any(self) -> None:
        if self:
            raise CaffeError.of_all(sorted(self, key=lambda problem: problem.place.line or 0))


@dataclass(slots=True)
class _Noting:
    """A class, since each layer enters several of these and `contextmanager` takes four times as long."""

    problems: Problems
    place: Place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, CaffeError):
            return False
        self.problems.note(error, self.place)
        return True
