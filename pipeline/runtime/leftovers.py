"""Removing the shared memory that a killed Dragon leaves on this node. Its files' names identify no job.

So a guard notes which of them were there before it. The note is in the output folder: if the guard itself is killed,
the sweep's next guard or driver on that node does its work.
"""

import contextlib
import logging
import math
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from pipeline.experiment.segments import SHARED_MEMORY, remove_dead_mpi_segments, remove_unused
from pipeline.records.dispensable import read_dispensable
from pipeline.records.files import Record
from pipeline.records.lease import Holder
from pipeline.runtime.engine_files import remove_dead_engine_files

logger = logging.getLogger(__name__)

# The data and the manifest of the runtime's pools, and of a DDict's.
_DRAGONS = re.compile(r"DD(.+(def|inf|log_)\d*|D[\w-]{10}_\d+)[DM]\d*")
HEARTBEAT_S = 10
LINGER_S = 60  # How long after a guard's last heartbeat its Dragon may still have written.


class _Note(Record):
    guard: Holder
    before: set[tuple[str, int]]  # Another program may have left these on purpose, as a DDict that can be restarted.

    def clean_up(self, until: float = math.inf) -> bool:
        """False if some of the new files are still in use."""
        remove_dead_mpi_segments()
        remove_dead_engine_files()
        return remove_unused((SHARED_MEMORY / name for name, _ in _segments() - self.before), until)


def _segments() -> set[tuple[str, int]]:
    """With their inodes, since Dragon uses a name again."""
    return {(entry.name, entry.inode()) for entry in os.scandir(SHARED_MEMORY) if _DRAGONS.fullmatch(entry.name)}


@contextlib.contextmanager
def cleaning_up(out: Path) -> Iterator[Callable[[], None]]:
    """For as long as Dragon runs here for the sweep in `out`. Gives a function to call often."""
    reclaim(out)
    path, last = out / "guards" / f"{uuid.uuid4().hex}.json", 0.0
    note = _Note(guard=Holder.this_process(), before=_segments())
    note.save(path)

    def beat() -> None:
        nonlocal last
        if time.time() > last + HEARTBEAT_S:
            last = time.time()  # By this node's clock, as the segments' times are.
            try:
                os.utime(path, (last, last))
            except OSError as error:
                logger.warning("cannot leave a heartbeat: %s", error)

    try:
        yield beat
    finally:
        note.clean_up()
        path.unlink(missing_ok=True)
        reclaim(out)


def reclaim(out: Path) -> None:
    """Remove what this sweep's dead guards have left on this node.

    A killed guard's Dragon takes a while to end, so its note stays for as long as its files may be in use.
    """
    for path in out.glob("guards/*.json"):
        note = read_dispensable(_Note, path, f"if its guard was killed, Dragon's files stay in {SHARED_MEMORY}")
        if note is None:
            path.unlink(missing_ok=True)
        elif note.guard.local and not note.guard.running():
            with contextlib.suppress(FileNotFoundError):  # Two guards share a job's first node.
                if note.clean_up(path.stat().st_mtime + LINGER_S):
                    path.unlink()
