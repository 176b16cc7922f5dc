"""What one node's tasks have to tell the supervisor.

Dragon's C library loses about 1.5 kB for each put into a DDict, in both the client and the manager. One put per run and
second would lose gigabytes a day, so a node posts its runs' progress together, and a run's end needs no put.
"""

import itertools
import pickle
import threading
import time
from typing import NoReturn

from pipeline.campaign.board import Board
from pipeline.experiment.messages import Message, Progress, Reports

MAX_WAITING_BYTES = 256 << 10


class Outbox:
    """Sends lists of a run's key and its message. While the supervisor is behind, all of the node's tasks wait."""

    def __init__(self, board: Board, node: int) -> None:
        self._board = board
        self._names = (f"{node}:{number}" for number in itertools.count())
        self._changed = threading.Condition()
        self._waiting: dict[str, list[Progress]] = {}
        self._bytes = 0

    def add(self, key: str, message: Progress) -> None:
        """The message goes with the node's next post."""
        with self._changed:
            self._waiting.setdefault(key, []).append(message)
            self._bytes += _size(message)
            if self._bytes > MAX_WAITING_BYTES:
                self._post()
            self._changed.notify()

    def send_now(self, key: str, message: Message) -> None:
        """Send the message now, after the same run's progress."""
        with self._changed:
            earlier = self._waiting.pop(key, [])
            self._bytes -= sum(map(_size, earlier))
            self._board.hand_over(pickle.dumps([(key, each) for each in (*earlier, message)]))

    def keep_posting(self, interval_s: float) -> NoReturn:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                self._post()
            time.sleep(interval_s)

    def _post(self) -> None:
        news = [(key, message) for key, messages in self._waiting.items() for message in messages]
        self._board.post(next(self._names), pickle.dumps(news))
        self._waiting, self._bytes = {}, 0


def _size(message: Progress) -> int:
    return len(message.batch) if isinstance(message, Reports) else 0
