"""Removing the shared memory that a killed Dragon leaves on this node. Its files' names identify no job.

So a guard notes which of them were there before it. The note is in the output folder: if the guard itself is killed,
the sweep's next guard or driver on that node does its work.
"""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from pipeline.experiment.segments import SHARED_MEMORY, remove_dead_mpi_segments, remove_unused
from pipeline.records.files import Record
from pipeline.records.lease import Holder


class _Note(Record):
    guard: Holder
    before: set[tuple[str, int]]  # Another program may have left these on purpose, as a DDict that can be restarted.

    def clean_up(self) -> None:
        remove_unused(SHARED_MEMORY / name for name, _ in _segments() - self.before)
        remove_dead_mpi_segments()


def _segments() -> set[tuple[str, int]]:
    """With their inodes, since Dragon uses a name again."""
    return {(entry.name, entry.inode()) for entry in os.scandir(SHARED_MEMORY) if entry.name.startswith("DD")}


@contextlib.contextmanager
def cleaning_up(out: Path) -> Iterator[None]:
    """For as long as Dragon runs here for the sweep in `out`."""
    reclaim(out)
    path = out / "guards" / f"{uuid.uuid4().hex}.json"
    (note := _Note(guard=Holder.this_process(), before=_segments())).save(path)
    try:
        yield
    finally:
        note.clean_up()
        path.unlink(missing_ok=True)


def reclaim(out: Path) -> None:
    """Remove what this sweep's dead guards have left on this node."""
    for path in out.glob("guards/*.json"):
        if (note := _Note.read(path)) and note.guard.local and not note.guard.running():
            note.clean_up()
            path.unlink(missing_ok=True)
