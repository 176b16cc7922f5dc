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
from pathlib import Path

from pipeline.experiment import function, gpus, keeper, tree
from pipeline.experiment.wire import Channel


def main(requests: socket.socket, reference: str, base: Path) -> None:
    tree.adopt_orphans()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    if reference:
        environment, folder = dict(os.environ), os.getcwd()
        with contextlib.suppress(Exception, SystemExit):  # Each run then meets the error, and records it.
            function.preload(reference, base)
        if gpus.driver_started():
            print(f"importing {reference} starts a GPU's driver, so each run imports it for itself", flush=True)
            tree.kill_descendants()
            os.chdir(folder)
            os.execve(sys.executable, [*sys.orig_argv[:-2], "", str(base)], environment)
    gc.freeze()  # Or each child's first collection would copy every page.
    keepers: set[int] = set()
    while True:
        if select.select([requests], [], [], 0.25)[0]:
            _, fds, _, _ = socket.recv_fds(requests, 1, 1)
            if not fds:
                break
            keepers.add(_fork_keeper(requests, socket.socket(fileno=fds[0]), bool(reference)))
        exits: dict[int, int] = {}
        tree.reap(exits)
        if exits:
            keepers -= exits.keys()
            tree.send(tree.descendants(sparing=keepers), signal.SIGKILL)  # What a dead keeper left to us.
    tree.kill_descendants()


def _fork_keeper(requests: socket.socket, connection: socket.socket, preloaded: bool) -> int:
    with connection:
        if pid := os.fork():
            return pid
        try:
            requests.close()
            connection.set_inheritable(False)
            keeper.serve(Channel(connection), preloaded)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], Path(sys.argv[3]))
