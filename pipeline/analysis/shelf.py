"""Putting values aside in a temporary file, so that memory does not grow with them."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

MAX_BYTES_IN_MEMORY = 256 << 10  # A small sweep needs no file.


class Shelf[T]:
    """The file lasts as long as this object."""

    def __init__(self, values: Iterable[T] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.extend(values)

    def put(self, value: T) -> int:
        """Returns its place."""
        place = self._file.seek(0, os.SEEK_END)
        self._file.write(pickle.dumps(value))
        return place

    def extend(self, values: Iterable[T]) -> None:
        for value in values:
            self.put(value)

    def get(self, place: int) -> T:
        self._file.seek(place)
        value: T = pickle.load(self._file)
        return value

    def __iter__(self) -> Iterator[T]:
        place, end = 0, self._file.seek(0, os.SEEK_END)
        while place < end:
            value, place = self.get(place), self._file.tell()
            yield value

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, (list(self),)
