"""What this process may really use of the node that it is on."""

import contextlib
import math
import os
import socket
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    host: str
    cores: int


def survey() -> Machine:
    return Machine(socket.gethostname(), usable_cores())


def usable_cores() -> int:
    """The cores in our affinity mask, or fewer under a container's CPU quota."""
    cores = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores
