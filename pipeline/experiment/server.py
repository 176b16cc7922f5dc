"""The fork server: imports the user's function once, and forks a keeper for each socket that it is sent."""

import contextlib
import gc
import io
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import InputError
from pipeline.experiment import function, gpus, keeper, tree
from pipeline.experiment.wire import Channel
from pipeline.records.files import verify


def main(requests: socket.socket, base: Path, sources: Mapping[str, str], reference: str) -> None:
    tree.adopt_orphans()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    environment, folder = dict(os.environ), os.getcwd()
    if reference:
        with contextlib.suppress(Exception, SystemExit):  # Each run then meets the error, and records it.
            function.preload(reference, base)
    if (obstacle := _obstacle(sources, base)) and reference:
        print(f"each run imports {reference} for itself, because {obstacle}", flush=True)
        tree.kill_descendants()
        os.chdir(folder)
        os.execve(sys.executable, [*sys.orig_argv[:-1], ""], environment)
    gc.freeze()  # Or each child's first collection would copy every page.
    keepers: set[int] = set()
    while True:
        if select.select([requests], [], [], 0.25)[0]:
            _, fds, _, _ = socket.recv_fds(requests, 1, 1)
            if not fds:
                break
            keepers.add(_fork_keeper(requests, socket.socket(fileno=fds[0]), sources, bool(reference)))
        exits: dict[int, int] = {}
        tree.reap(exits)
        if exits:
            keepers -= exits.keys()
            tree.send(tree.descendants(sparing=keepers), signal.SIGKILL)  # What a dead keeper left to us.
    tree.kill_descendants()


def _obstacle(sources: Mapping[str, str], base: Path) -> str | None:
    """Why runs must not share what has been imported. The keepers inherit the digests taken here."""
    try:
        verify(sources, base)
    except (InputError, OSError) as error:
        return str(error)
    return "the import starts a GPU's driver" if gpus.driver_started() else None


def _fork_keeper(
    requests: socket.socket, connection: socket.socket, sources: Mapping[str, str], preloaded: bool
) -> int:
    with connection:
        if pid := os.fork():
            return pid
        try:
            requests.close()
            connection.set_inheritable(False)
            keeper.serve(Channel(connection), sources, preloaded)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


if __name__ == "__main__":
    _, fd, base, *pairs, reference = sys.argv
    main(socket.socket(fileno=int(fd)), Path(base), dict(zip(pairs[::2], pairs[1::2], strict=True)), reference)
