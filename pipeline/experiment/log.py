"""A run's output on disk, in bounded space."""

from pathlib import Path
from typing import BinaryIO

HEAD_BYTES = 8 << 20
TAIL_BYTES = 1 << 20


class Log:
    """Writes the start of the output as it comes and the end on closing. A silent run leaves no file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._total = 0
        self._tail = bytearray()

    def write(self, chunk: bytes) -> None:
        if self._total < HEAD_BYTES:
            self._file = self._file or self._path.open("ab")
            self._file.write(chunk[: HEAD_BYTES - self._total])
            self._file.flush()
        self._total += len(chunk)
        self._tail += chunk
        del self._tail[:-TAIL_BYTES]

    def last_lines(self, count: int = 12) -> str:
        lines = self._tail[-3000:].decode(errors="replace").splitlines()
        return "\n".join([line for line in lines if line.strip()][-count:])

    def close(self) -> None:
        if self._file is None:
            return
        with self._file as file:
            if (unwritten := self._total - HEAD_BYTES) > TAIL_BYTES:
                file.write(f"\n[{unwritten - TAIL_BYTES:,} bytes left out]\n".encode())
            if unwritten > 0:
                file.write(self._tail[-unwritten:])
