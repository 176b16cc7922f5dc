"""Who is at work on a folder. Shared filesystems cannot be trusted with `flock`, so holders leave a heartbeat."""

import contextlib
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from pipeline.errors import InputError
from pipeline.records.files import Record

logger = logging.getLogger(__name__)

HEARTBEAT_S = 5
EXPIRY_S = 90


def _pid_space() -> str:
    """Tells whether another holder's pid means anything to us."""
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"


def _birth(pid: int) -> float:
    return round(psutil.Process(pid).create_time() - psutil.boot_time(), 1)


def _stamp(claim: Path, times: tuple[int, int] | None) -> None:
    """Set a claim's heartbeat: to now for None, and to zero to give it up."""
    try:
        os.utime(claim, times)
    except OSError as error:
        logger.warning("cannot update the lease: %s", error)


class Holder(Record):
    host: str
    pid: int
    pid_space: str
    birth: float

    @classmethod
    def this_process(cls) -> "Holder":
        return cls(host=socket.gethostname(), pid=os.getpid(), pid_space=_pid_space(), birth=_birth(os.getpid()))

    def __str__(self) -> str:
        return f"pid {self.pid} on {self.host}"

    @property
    def local(self) -> bool:
        return self.host == socket.gethostname() and self.pid_space == _pid_space()

    def running(self) -> bool:
        try:
            return abs(_birth(self.pid) - self.birth) < 2 and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


class Lease:
    """A folder of numbered claims, of which the highest counts. Only one process can create the next number."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def holder(self) -> Holder | None:
        """The live holder, if any."""
        return self._live(self._newest())

    def ever_held(self) -> bool:
        return self._newest() > 0

    @contextlib.contextmanager
    def held(self, refusal: str) -> Iterator[None]:
        """Hold the lease, or raise InputError with `refusal` and the holder's name."""
        claim = self._claim(refusal)
        released = threading.Event()

        def beat() -> None:
            while not released.wait(HEARTBEAT_S):
                _stamp(claim, None)

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            released.set()
            heart.join()
            _stamp(claim, (0, 0))

    def _newest(self) -> int:
        return max((int(path.stem) for path in self._path.glob("[0-9]*.json")), default=0)

    def _live(self, number: int) -> Holder | None:
        path = self._path / f"{number}.json"
        holder = Holder.read(path)
        if holder is None:
            return None
        heartbeat = path.stat().st_mtime
        if heartbeat == 0:
            return None
        is_alive = holder.running() if holder.local else time.time() - heartbeat < EXPIRY_S
        return holder if is_alive else None

    def _claim(self, refusal: str) -> Path:
        draft = self._path / f".{uuid.uuid4().hex}"
        Holder.this_process().save(draft)
        try:
            while True:
                newest = self._newest()
                if holder := self._live(newest):
                    raise InputError(f"{refusal} ({holder})")
                claim = self._path / f"{newest + 1}.json"
                with contextlib.suppress(FileExistsError):  # Another process was quicker, so look again.
                    os.link(draft, claim)
                    return claim
        finally:
            draft.unlink()
