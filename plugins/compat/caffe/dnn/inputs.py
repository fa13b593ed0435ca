"""What `setInput` leaves for `forward`."""

import threading

from caffe.blob import Floats


class Inputs:
    """The latest array for each input. But if threads set theirs at once, each one's next pass gets its own."""

    def __init__(self, latest: dict[str, Floats]) -> None:
        self._latest, self._threads = latest, threading.local()

    def __reduce__(self) -> tuple[object, ...]:
        return Inputs, (dict(self._latest),)

    def set(self, name: str, array: Floats) -> None:
        self._latest[name] = vars(self._threads)[name] = array

    def take(self) -> dict[str, Floats]:
        own = vars(self._threads)
        arrays = self._latest | own
        own.clear()
        return arrays
