"""Framed messages between a Batch task and its keeper. The task relays payloads without opening them."""

import contextlib
import pickle
import socket
import struct
import threading
from enum import IntEnum

_HEADER = struct.Struct("<Q")


class Kind(IntEnum):
    READY = 0
    ORDER = 1
    STOP = 2
    REPORTS = 3
    OUTPUT = 4
    OUTCOME = 5
    SWEPT = 6  # From a node on which none of a run's processes is left.
    LOST = 7  # Made by the task when the keeper has died. The payload is text.
    STORED = 8  # Made by the task in place of an OUTPUT that it put on the board. The payload is the size.
    QUIET = 9  # For how many whole seconds the run has been silent.


Message = dict[Kind, bytes]


class Channel:
    """One end of a stream socket. Any thread may send; one receives."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._unsent = bytearray()
        self._lock = threading.Lock()

    def send(self, message: Message, *, backlog: int = 0) -> None:
        """Send a message, waiting only for as long as more than `backlog` bytes are unsent."""
        data = pickle.dumps(message)
        with self._lock:
            self._unsent += _HEADER.pack(len(data))
            self._unsent += data
        self.flush(backlog)

    def flush(self, backlog: int = 0) -> bool:
        """Like `send`, with nothing new. True if nothing remains."""
        with self._lock, contextlib.suppress(BlockingIOError):
            while self._unsent:
                flags = socket.MSG_DONTWAIT if len(self._unsent) <= backlog else 0
                del self._unsent[: self.connection.send(self._unsent, flags)]
        return not self._unsent

    def receive(self) -> Message:
        """The next message. Raises EOFError once the other end has gone."""
        message: Message = pickle.loads(self._exactly(*_HEADER.unpack(self._exactly(_HEADER.size))))
        return message

    def _exactly(self, size: int) -> bytes:
        parts = []
        while size:
            try:
                parts.append(self.connection.recv(size, socket.MSG_WAITALL))
            except ConnectionError:
                raise EOFError from None
            if not parts[-1]:
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)
