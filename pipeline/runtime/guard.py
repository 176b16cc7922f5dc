"""Running a part of Dragon on this node so that none of its processes or shared memory outlives it.

Dragon cleans up only after an orderly end. As a program, this guards each node's Dragon backend.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.experiment import tree
from pipeline.experiment.segments import SHARED_MEMORY
from pipeline.logs import log_to_stderr
from pipeline.runtime.leftovers import cleaning_up
from pipeline.runtime.vitals import Vitals

# Dragon uses little of its pools, but makes none that is larger than the free space. All but one have 1 GiB at most.
MIN_SHARED_MEMORY_MB = 1536
DEFAULT_POOL_MB = 4096
POLL_S = 0.2


@contextlib.contextmanager
def signals_noted(signals: list[int]) -> Iterator[None]:
    """Collect the signals that ask us to end, instead of dying of them. One that `nohup` ignores stays ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Only the main thread gets signals.
    before = {number: signal.signal(number, lambda number, _: signals.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _pool_size() -> dict[str, str]:
    """The setting with which Dragon fits into this node's shared memory. Raises InputError if there is none."""
    free_mb = shutil.disk_usage(SHARED_MEMORY).free >> 20
    if free_mb < MIN_SHARED_MEMORY_MB:
        need = f"Dragon needs {MIN_SHARED_MEMORY_MB} MB. In Docker, run with --shm-size=2g"
        raise InputError(f"{SHARED_MEMORY} has {free_mb} MB free, and {need}")
    return {"DRAGON_DEFAULT_SEG_SZ": str(1 << 30)} if free_mb < DEFAULT_POOL_MB + MIN_SHARED_MEMORY_MB else {}


def run_guarded(
    out: Path,
    command: Sequence[str | Path],
    give_up: Callable[[], bool],
    environment: Mapping[str, str],
    **options: Any,
) -> int:
    """Run the command for the sweep in `out`, until it ends or `give_up` says so. We must have no other children."""
    tree.adopt_orphans()
    vitals = Vitals()
    with cleaning_up(out) as beat:
        environment = {**_pool_size(), **environment}
        child = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, process_group=0, **options)
        try:
            while not (give_up() or vitals.lost()):
                beat()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return child.wait(POLL_S)
            return -signal.SIGKILL
        finally:
            tree.send(tree.descendants(), signal.SIGSTOP)  # So that none reacts to another's death.
            tree.kill_descendants()


if __name__ == "__main__":
    log_to_stderr()
    signals: list[int] = []
    with signals_noted(signals):
        tree.signal_on_parent_death(signal.SIGTERM)
        sys.exit(abs(run_guarded(Path(sys.argv[1]), sys.argv[2:], lambda: bool(signals), os.environ)))
