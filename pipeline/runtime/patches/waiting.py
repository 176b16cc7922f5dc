"""Making Dragon sleep while it waits on a queue. As shipped, its waits spin, and take cores from the solvers."""

import time
from collections.abc import Callable
from queue import Empty
from typing import Any

from dragon.native.queue import Queue

from pipeline.runtime.patching import patch

SHORTEST_SLEEP_S = 0.0001
LONGEST_SLEEP_S = 0.005
SLEEP_SHARE = 0.1  # Of the time waited so far, and so the share by which a wait can end late.


def apply() -> None:
    def sleeping_poll(self: Any, timeout: float | None = 0) -> bool:
        """The stock poll spins for as long as it waits, which costs a core for each DDict, Batch and TCP agent."""
        if self._main_channel is not None and not self._main_channel.is_local:
            return bool(stock_poll(self, timeout))
        return _sleep_until(lambda: stock_poll(self, 0), timeout)

    def sleeping_get(self: Any, block: bool = True, timeout: float | None = None, **options: Any) -> Any:
        """The stock get spins for some 15 ms before it sleeps, and many loops start one 20 times a second."""
        if block and self._buffered and not self.poll(timeout):
            raise Empty
        return stock_get(self, block, timeout, **options)

    stock_poll = patch(Queue, "poll", sleeping_poll)
    stock_get = patch(Queue, "get", sleeping_get)


def _sleep_until(ready: Callable[[], object], timeout: float | None) -> bool:
    """False if the time runs out. Dragon's own IDLE_WAIT is no help, because its sleeps start at microseconds."""
    start = time.monotonic()
    while not ready():
        waited = time.monotonic() - start
        if timeout is not None and waited >= timeout:
            return False
        time.sleep(next_sleep_s(waited))
    return True


def next_sleep_s(waited_s: float) -> float:
    return min(SHORTEST_SLEEP_S + SLEEP_SHARE * waited_s, LONGEST_SLEEP_S)
