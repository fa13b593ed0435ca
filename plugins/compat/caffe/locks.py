"""A lock for objects that are copied and pickled."""

from _thread import RLock


class Lock(RLock):  # type: ignore[misc]  # a wrapper in Python could be cut short by Ctrl-C, and stay locked
    """`threading.RLock`, whose copy is a new lock."""

    def __reduce__(self) -> tuple[object, ...]:
        return Lock, ()
