"""Putting values aside on disk, so that memory does not grow with them."""

import contextlib
import os
import pickle
import tempfile
from collections.abc import Iterator
from typing import IO, Any

MAX_BYTES_IN_MEMORY = 256 << 10  # A small sweep needs no temporary file.


class Shelf:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, value: Any) -> int:
        """Returns its place."""
        place = self._file.seek(0, os.SEEK_END)
        self._file.write(pickle.dumps(value))
        return place

    def get(self, place: int) -> Any:
        self._file.seek(place)
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Any]:
        end = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        while self._file.tell() < end:
            yield pickle.load(self._file)


@contextlib.contextmanager
def temporary_shelf() -> Iterator[Shelf]:
    with tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY) as file:
        yield Shelf(file)
