"""Making Dragon sleep while it waits. As shipped, its waits spin, and take cores from the solvers."""

import time
from collections.abc import Callable
from queue import Empty
from typing import Any

from dragon.data.ddict.ddict import DDict
from dragon.data.ddict.manager import Manager
from dragon.native.queue import Queue

from pipeline.experiment.tree import name_process
from pipeline.runtime.patching import patch

DDICT_TIMEOUT_S = 120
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

    def sleeping_manager(self: Any) -> None:
        name_process("ddict-manager")
        patch(self, "_main_connector", _SleepingConnector(self._main_connector, self._fli_main_channel))
        stock_run(self)

    stock_poll = patch(Queue, "poll", sleeping_poll)
    stock_get = patch(Queue, "get", sleeping_get)
    stock_run = patch(Manager, "run", sleeping_manager)


def attach_dict(address: str) -> Any:
    """A handle to a DDict that sleeps while it waits for an answer."""
    handle = DDict.attach(address, timeout=DDICT_TIMEOUT_S)
    patch(handle, "_return_connector", _SleepingConnector(handle._return_connector, handle._return_channel))
    buffered = _SleepingConnector(handle._buffered_return_connector, handle._buffered_return_channel)
    patch(handle, "_buffered_return_connector", buffered)
    return handle


def _sleep_until(ready: Callable[[], object], timeout: float | None) -> bool:
    """False if the time runs out. Dragon's own IDLE_WAIT is no help, because its sleeps start at microseconds."""
    start = time.monotonic()
    while not ready():
        waited = time.monotonic() - start
        if timeout is not None and waited >= timeout:
            return False
        time.sleep(min(SHORTEST_SLEEP_S + SLEEP_SHARE * waited, LONGEST_SLEEP_S))
    return True


class _SleepingConnector:
    """Where a DDict's manager or client receives. Each would spin for some 15 ms after every message."""

    def __init__(self, connector: Any, channel: Any) -> None:
        self._connector, self._channel = connector, channel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connector, name)

    def recvh(self, **options: Any) -> Any:
        if not _sleep_until(lambda: self._channel.poll(timeout=0), options.get("timeout")):
            raise TimeoutError("a DDict did not answer")
        return self._connector.recvh(**options)
