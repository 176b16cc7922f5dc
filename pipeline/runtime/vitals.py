"""Noticing, without Dragon's help, that a process which the job needs has died on this node.

The head normally ends the job at once. But it asks Dragon, and Dragon itself can hang after such a death.
"""

import contextlib
import logging
import math
import time

import psutil

from pipeline.experiment.tree import descendants
from pipeline.runtime.commands import PROCESS_ARGUMENTS

logger = logging.getLogger(__name__)

VITAL_NAMES = ("planner", "supervisor", "batch-worker", "ddict-manager")
SCAN_INTERVAL_S = 2
PATIENCE_S = 10  # For the head to end the job, and for an orderly end, in which these processes go first.


class Vitals:
    def __init__(self) -> None:
        self._names: dict[psutil.Process, str] = {}
        self._scan_due = 0.0
        self._deadline = math.inf
        self._dead = ""

    def lost(self) -> bool:
        """Whether one has died, and the job has outlived it for too long. Call this often."""
        now = time.monotonic()
        if not self._dead and now >= self._scan_due:
            self._scan_due = now + SCAN_INTERVAL_S
            self._find_new()
            self._dead = next((name for process, name in self._names.items() if not _is_alive(process)), "")
            if self._dead:
                self._deadline = now + PATIENCE_S
        if now >= self._deadline:
            logger.warning("the %s has died and Dragon has not ended, so it is killed", self._dead)
        return now >= self._deadline

    def _find_new(self) -> None:
        for process in descendants():
            with contextlib.suppress(psutil.Error):  # It has just ended.
                name = process.name()
                # A user's program may have such a name. So has a child of ours until it becomes another program.
                if name in VITAL_NAMES and PROCESS_ARGUMENTS[-1] in process.cmdline():
                    parent = process.parent()
                    if parent and parent.name() != name:
                        self._names[process] = name


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
