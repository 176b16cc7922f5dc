"""The shared-memory files that one guard's Dragon processes have made on this node.

Their names identify no job, so we go by who maps them. They are also listed in the output folder: if the guard itself
is killed, the sweep's next guard or driver on that node finds the list and does its work.
"""

import contextlib
import os
import signal
import uuid
from pathlib import Path

import psutil

from pipeline.experiment import tree
from pipeline.records.files import Record
from pipeline.records.lease import Holder

SHARED_MEMORY = Path("/dev/shm")
_PREFIX = f"{SHARED_MEMORY}/DD"


class _Listing(Record):
    guard: Holder
    inodes: dict[Path, int]

    def remove_all(self) -> None:
        for path, inode in self.inodes.items():
            with contextlib.suppress(FileNotFoundError):
                if str(path.resolve()).startswith(_PREFIX) and path.stat().st_ino == inode:
                    path.unlink()


class Segments:
    def __init__(self, out: Path) -> None:
        self._path = out / "segments" / f"{uuid.uuid4().hex}.json"
        self._listing = _Listing(guard=Holder.this_process(), inodes={})
        self._names: list[list[str]] = [[], []]

    def look(self) -> None:
        """Note any new ones. A file is mapped just after it is made, so each change is looked into twice."""
        names = [name for name in os.listdir(SHARED_MEMORY) if name.startswith("DD")]
        if any(names != earlier for earlier in self._names):
            self.note(tree.descendants())
        self._names = [self._names[1], names]

    def note(self, processes: list[psutil.Process]) -> None:
        mapped = tree.mapped_files(processes, _PREFIX)
        if not mapped.items() <= self._listing.inodes.items():
            self._listing.inodes.update(mapped)
            with contextlib.suppress(OSError):  # A full disk must not stop the cleaning up.
                self._listing.save(self._path)

    def remove(self) -> None:
        self._listing.remove_all()
        self._path.unlink(missing_ok=True)


def reclaim(out: Path) -> None:
    """End and remove what this sweep's dead guards have left on this node."""
    for path in out.glob("segments/*.json"):
        listing = _Listing.read(path)
        if listing and listing.guard.local and not listing.guard.running():
            for process in psutil.process_iter():
                if tree.mapped_files([process], _PREFIX).items() & listing.inodes.items():
                    tree.send([process], signal.SIGKILL)
            listing.remove_all()
            path.unlink(missing_ok=True)
