"""The board between the supervisor and the tasks: progress goes up, and abort flags come down, through a DDict.

Nobody polls it. Whoever writes a key puts its name on the reader's queue, and those bounded queues also keep a fast
solver from filling the DDict. Bulk output has a DDict of its own, so it can never crowd out a flag.
"""

import pickle
import threading
from dataclasses import dataclass
from typing import Any

from pipeline.runtime.workarounds import attach_dict

TIMEOUT_S = 120
# A put can stall for good in a DDict that is nearly full, so we count what is in it and stay far below its size.
MAX_HELD_OUTPUT_BYTES = 128 << 20


@dataclass(frozen=True)
class Address:
    """What a process needs to reach the board."""

    messages: str
    outputs: str
    to_supervisor: Any
    to_nodes: list[Any]


class Board:
    """One process's view of the board. A DDict handle serves one thread at a time, hence the locks."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._messages = attach_dict(address.messages, TIMEOUT_S)
        self._outputs = attach_dict(address.outputs, TIMEOUT_S)
        self._messages_lock = threading.Lock()
        self._outputs_lock = threading.Lock()

    def post(self, name: str, news: bytes) -> None:
        """Put news on the board for the supervisor, under a name that is not in use."""
        with self._messages_lock:
            self._messages[f"progress:{name}"] = news
        self.address.to_supervisor.put(name, flush=True)  # Or from another node it would not wait for room.

    def hand_over(self, news: bytes) -> None:
        """Give the supervisor brief news on its queue itself, in order with what is posted."""
        self.address.to_supervisor.put(news)

    def take(self) -> Any:
        """Wait for the next news, and unpickle it."""
        if isinstance(news := self.address.to_supervisor.get(), str):
            with self._messages_lock:
                news = self._messages.pop(f"progress:{news}")
        return pickle.loads(news)

    def raise_flag(self, node: int, key: str, request: bytes) -> None:
        """Ask for a run to be stopped. The flag waits for a run that has not started yet."""
        with self._messages_lock:
            self._messages[f"control:{key}"] = request
        self.address.to_nodes[node].put(key)

    def next_flagged(self, node: int) -> str:
        """Wait until the flag of one of this node's runs is raised or cleared."""
        return str(self.address.to_nodes[node].get())

    def flag(self, key: str) -> bytes | None:
        with self._messages_lock:
            request: bytes | None = self._messages.get(f"control:{key}")
        return request

    def clear_flag(self, node: int, key: str) -> None:
        with self._messages_lock:
            del self._messages[f"control:{key}"]
        self.address.to_nodes[node].put(key)

    def put_output(self, key: str, output: bytes) -> bool:
        """Store a run's bulk output. False if there is no room."""
        if self._count_output(len(output)) > MAX_HELD_OUTPUT_BYTES:
            self._count_output(-len(output))
            return False
        with self._outputs_lock:
            self._outputs[f"output:{key}"] = output
        return True

    def read_output(self, key: str) -> bytes:
        with self._outputs_lock:
            return bytes(self._outputs[f"output:{key}"])

    def free_output(self, key: str, size: int) -> None:
        with self._outputs_lock:
            del self._outputs[f"output:{key}"]
        self._count_output(-size)

    def _count_output(self, change: int) -> int:
        with self._messages_lock:
            return int(self._messages.fetch_add("output-bytes", change)) + change
