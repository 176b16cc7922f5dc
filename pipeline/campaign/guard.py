"""Running a part of Dragon on this node so that none of its processes or shared memory outlives it.

Dragon cleans up only after an orderly end. As a program, this guards its arguments: each node's Dragon backend.
"""

import contextlib
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pipeline.experiment import tree

SHARED_MEMORY = Path("/dev/shm")
_DRAGON_SEGMENTS = f"{SHARED_MEMORY}/DD"  # Their names identify no job, so we go by who maps them.


@contextlib.contextmanager
def signals_noted(received: list[int]) -> Iterator[None]:
    """Collect the signals that ask us to end, instead of dying of them. One that `nohup` ignores stays ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Only the main thread gets signals.
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run_guarded(command: Sequence[str | Path], give_up: Callable[[], bool], **options: Any) -> int:
    """Run the command until it ends or `give_up` says so. This process must have no other children."""
    tree.adopt_orphans()
    segments: dict[Path, int] = {}
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0, **options)
    started = due = time.monotonic()
    try:
        while not give_up():
            with contextlib.suppress(subprocess.TimeoutExpired):
                return child.wait(0.2)
            # A scheduler may kill them all before we get to look. New segments are rare after start-up.
            if (now := time.monotonic()) >= due:
                due = now + min((now - started) / 10, 30)
                segments.update(tree.mapped_files(tree.descendants(), _DRAGON_SEGMENTS))
        return -signal.SIGKILL
    finally:
        left = tree.descendants()
        tree.send(left, signal.SIGSTOP)
        segments.update(tree.mapped_files(left, _DRAGON_SEGMENTS))
        tree.kill_descendants()
        tree.remove_dead_mpi_segments()
        for path, inode in segments.items():
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_ino == inode:
                    path.unlink()


if __name__ == "__main__":
    signals: list[int] = []
    with signals_noted(signals):
        tree.signal_on_parent_death(signal.SIGTERM)
        sys.exit(abs(run_guarded(sys.argv[1:], lambda: bool(signals))))
