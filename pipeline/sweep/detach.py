"""Carrying on in the background, once it is certain that the sweep will start."""

import os
import sys
from collections.abc import Callable
from pathlib import Path


def in_background(drive: Callable[[Callable[[], None]], int], log: Path) -> int:
    """Run `drive` in a child of its own session, and return in both processes.

    The child keeps our terminal for its errors until it calls the function that it is given. We then return 0.
    """
    heard, tell = os.pipe()
    sys.stdout.flush()
    if pid := os.fork():
        os.close(tell)
        if not os.read(heard, 1):
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(f"The driver goes on in the background as pid {pid}. Its log: {log}")
        return 0

    def leave_terminal() -> None:
        os.setsid()
        with open(os.devnull) as nothing, log.open("ab") as file:
            for source, target in ((nothing, 0), (file, 1), (file, 2)):
                os.dup2(source.fileno(), target)
        os.write(tell, b".")

    return drive(leave_terminal)
