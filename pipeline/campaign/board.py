"""The board between the supervisor and the tasks: progress goes up, and abort flags come down, through a DDict.

Nobody polls it. Whoever writes a key puts its name on the reader's queue, and those bounded queues also keep a fast
solver from filling the DDict. Bulk output has a DDict of its own, so it can never crowd out a flag.
"""

import pickle
import threading
from dataclasses import dataclass
from typing import Any

# A put can stall for good in a DDict that is nearly full, so we count what is in it and stay far below its size.
MAX_HELD_OUTPUT_BYTES = 128 << 20


@dataclass(frozen=True)
class Address:
    """What a process needs to reach the board and the store."""

    messages: str
    store: str
    to_supervisor: Any
    to_nodes: list[Any]


@dataclass(frozen=True)
class HeldOutput:
    """Where a run's bulk output is in the store."""

    key: str
    size: int


class Board:
    """One process's view of the board. A DDict handle serves one thread at a time, hence the lock."""

    def __init__(self, ddict: Any, address: Address) -> None:
        self._ddict = ddict
        self._to_supervisor = address.to_supervisor
        self._to_nodes = address.to_nodes
        self._lock = threading.Lock()

    def post(self, name: str, news: bytes) -> None:
        """Put news on the board for the supervisor, under a name that is not in use."""
        with self._lock:
            self._ddict[f"progress:{name}"] = news
        self._to_supervisor.put(name, flush=True)  # Or from another node it would not wait for room.

    def hand_over(self, news: bytes) -> None:
        """Give the supervisor brief news on its queue itself, in order with what is posted."""
        self._to_supervisor.put(news)

    def take(self) -> Any:
        """Wait for the next news, and unpickle it."""
        news = self._to_supervisor.get()
        if isinstance(news, str):
            with self._lock:
                news = self._ddict.pop(f"progress:{news}")
        return pickle.loads(news)

    def raise_flag(self, node: int, key: str) -> None:
        """Ask for a run to be stopped. The flag waits for a run that has not started yet."""
        with self._lock:
            self._ddict[f"control:{key}"] = "abort"
        self._to_nodes[node].put(key)

    def clear_flag(self, node: int, key: str) -> None:
        with self._lock:
            del self._ddict[f"control:{key}"]
        self._to_nodes[node].put(key)

    def next_flag(self, node: int) -> tuple[str, bool]:
        """Wait until the flag of one of this node's runs changes. Returns the run's key, and whether it is raised."""
        key = self._to_nodes[node].get()
        with self._lock:
            return key, self._ddict.get(f"control:{key}") == "abort"


class OutputStore:
    """One process's view of the DDict that holds runs' bulk output, by key."""

    def __init__(self, ddict: Any) -> None:
        self._ddict = ddict
        self._lock = threading.Lock()

    def put(self, key: str, npz: bytes) -> bool:
        """False if there is no room."""
        with self._lock:
            if self._ddict.fetch_add("bytes", len(npz)) + len(npz) > MAX_HELD_OUTPUT_BYTES:
                self._ddict.fetch_add("bytes", -len(npz))
                return False
            self._ddict[f"output:{key}"] = npz
        return True

    def read(self, held: HeldOutput) -> bytes:
        with self._lock:
            return bytes(self._ddict[f"output:{held.key}"])

    def free(self, held: HeldOutput) -> None:
        with self._lock:
            del self._ddict[f"output:{held.key}"]
            self._ddict.fetch_add("bytes", -held.size)
