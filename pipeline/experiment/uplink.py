"""Passing a run's reports on to the supervisor, in batches."""

import marshal
import math
import pickle
import time
from multiprocessing.connection import Connection
from typing import IO

from pipeline.experiment.messages import Reports, Silence
from pipeline.records.experiment import Report

BATCH_VALUES = 4000  # A batch goes early once it holds about so many numbers.
SILENCE_NOTICE_S = 10  # How often the supervisor is told that a run is still silent.


class Uplink:
    """Every report is also written to `spool`, if there is one: a thinned trace would mislead a score function."""

    def __init__(self, connection: Connection, interval_s: float, spool: IO[bytes] | None) -> None:
        self._connection = connection
        self._interval_s = interval_s
        self._spool = spool
        self._batch: list[Report] = []
        self._values = 0
        self._due = time.monotonic() + interval_s
        self._told_silent_s = 0

    @property
    def due(self) -> float:
        """When the waiting reports must be sent."""
        return self._due if self._batch else math.inf

    def add(self, step: float, metrics: dict[str, float]) -> None:
        self._batch.append((step, metrics))
        self._values += len(metrics) or 1

    def send_if_due(self) -> None:
        if self._values >= BATCH_VALUES or time.monotonic() >= self._due:
            self.send()

    def send(self) -> None:
        if self._batch:
            if self._spool:
                pickle.dump(self._batch, self._spool)
            self._connection.send(Reports(self.take()))
            self._due = time.monotonic() + self._interval_s

    def take(self) -> bytes:
        """The waiting reports, which the caller now has to send."""
        batch = marshal.dumps(self._batch)
        self._batch, self._values = [], 0
        return batch

    def note_silence(self, seconds: float) -> None:
        rounded = int(seconds // SILENCE_NOTICE_S * SILENCE_NOTICE_S)
        if rounded != self._told_silent_s:
            self._told_silent_s = rounded
            self._connection.send(Silence(rounded))
