"""Files in shared memory that killed processes have left behind. They would fill the node's memory."""

import contextlib
import fcntl
import math
import os
import signal
from collections.abc import Iterable
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")


def remove_unused(paths: Iterable[Path], until: float = math.inf) -> bool:
    """Remove those of our user's files, last written by `until`, that no process in any container has open.

    False if any of them is open, and so stays.
    """
    all_gone = True
    for path in paths:
        with contextlib.suppress(OSError):  # Another process has removed it, or it is not ours to open.
            status = path.lstat()
            if status.st_uid != os.getuid() or status.st_mtime > until:
                continue
            if _in_use(path):
                all_gone = False
            else:
                path.unlink()
    return all_gone


def remove_dead_mpi_segments() -> None:
    remove_unused(path for kind in ("vader", "sm") for path in SHARED_MEMORY.glob(f"{kind}_segment.*"))


def _in_use(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # If it is opened meanwhile, SIGIO would end us.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # The kernel grants this only to a file's one user.
        except BlockingIOError:
            return True
        except OSError:  # Some sandboxes have no leases.
            return any(_has_mapped(maps, path) for maps in Path("/proc").glob("[0-9]*/maps"))
    return False


def _has_mapped(maps: Path, path: Path) -> bool:
    with contextlib.suppress(OSError):  # The process has ended, or is another user's.
        return b" %s\n" % bytes(path) in maps.read_bytes()
    return False
