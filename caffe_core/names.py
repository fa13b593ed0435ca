"""A mapping by name whose misses suggest the name that was meant."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from caffe_core.errors import InputError, UnknownNameError, did_you_mean, quote, quote_all

T = TypeVar("T")


class Named(Mapping[str, T]):
    def __init__(self, kind: str, items: Mapping[str, T]) -> None:
        self._kind, self._items = kind, items

    def __getitem__(self, name: str) -> T:
        if name not in self._items:
            hint = did_you_mean(str(name), self._items) or f"; there are {quote_all(self._items) or 'none'}"
            raise UnknownNameError(f"there is no {self._kind} named {quote(str(name))}{hint}")
        return self._items[name]

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"<{len(self)} by name: {quote_all(self)}>"


def refuse_unknown(given: Mapping[str, object], known: Mapping[str, object], kind: str) -> None:
    for name in given:
        if name not in known:
            listed = f"its {kind}s are {quote_all(known)}" if known else f"it has no {kind}s"
            raise InputError(f"the net has no {kind} {quote(name)}; {listed}{did_you_mean(name, known)}")
