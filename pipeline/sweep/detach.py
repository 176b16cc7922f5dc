"""Carrying on in the background, once it is certain that the sweep will start."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

_STDIN, _STDOUT, _STDERR = 0, 1, 2


def in_background(drive: Callable[[Callable[[], None]], int], log: Path) -> int:
    """Run `drive` in a child of its own session, and return in both processes.

    The child keeps our terminal for its errors until it calls the function that it is given. We then return 0.
    """
    read_end, write_end = os.pipe()
    sys.stdout.flush()
    pid = os.fork()
    if pid != 0:
        os.close(write_end)
        detached = bool(os.read(read_end, 1))
        os.close(read_end)
        if not detached:
            _, wait_status = os.waitpid(pid, 0)
            return os.waitstatus_to_exitcode(wait_status)
        print(f"The driver goes on in the background as pid {pid}. Its log: {log}")
        return 0

    def leave_terminal() -> None:
        os.setsid()
        with open(os.devnull) as nothing, log.open("ab") as file:
            os.dup2(nothing.fileno(), _STDIN)
            os.dup2(file.fileno(), _STDOUT)
            os.dup2(file.fileno(), _STDERR)
        os.write(write_end, b".")

    return drive(leave_terminal)
