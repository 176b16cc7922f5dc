"""The fork server: imports the user's function once, and forks a keeper for each socket that it is sent."""

import gc
import io
import logging
import os
import signal
import socket
import sys
from collections.abc import Mapping
from multiprocessing.connection import Connection, wait
from pathlib import Path

from pipeline.errors import InputError
from pipeline.experiment import gpus, keeper, seeds, tree
from pipeline.logs import log_to_stderr
from pipeline.records.experiment import Verdict
from pipeline.records.files import verify
from pipeline.study.abort import Rule

logger = logging.getLogger("pipeline.experiment.server")  # Its `__name__` is `__main__`.

REAP_INTERVAL_S = 0.25


def main(requests: socket.socket, base: Path, stored: Path | None, sources: Mapping[str, str], reference: str) -> None:
    tree.adopt_orphans()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    environment, folder = dict(os.environ), os.getcwd()
    if reference:
        try:
            seeds.preload(reference, base, stored)
        except (Exception, SystemExit) as error:
            logger.warning("importing %s failed, so each run will try it again: %r", reference, error)
    obstacle = _obstacle(sources, base)
    if obstacle and reference:
        logger.info("each run imports %s for itself, because %s", reference, obstacle)
        tree.kill_descendants()
        os.chdir(folder)
        os.execve(sys.executable, [*sys.orig_argv[:-1], ""], environment)
    for model in (Rule, Verdict):  # Or each keeper would build them, and read every installed package's metadata.
        model.model_rebuild()
    gc.freeze()  # Or each child's first collection would copy every page.
    keepers: set[int] = set()
    while True:
        if wait([requests], REAP_INTERVAL_S):  # Not `select`, which fails for a descriptor above 1023.
            _, fds, _, _ = socket.recv_fds(requests, 1, 1)
            if not fds:
                break
            keepers.add(_fork_keeper(requests, Connection(fds[0]), sources, bool(reference)))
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


def _fork_keeper(requests: socket.socket, connection: Connection, sources: Mapping[str, str], preloaded: bool) -> int:
    with connection:
        if pid := os.fork():
            return pid
        try:
            requests.close()
            os.set_inheritable(connection.fileno(), False)
            keeper.serve(connection, sources, preloaded)
        except BaseException:
            logger.exception("a keeper has failed")
        finally:
            os._exit(0)


if __name__ == "__main__":
    log_to_stderr()
    _, fd, base, stored, *pairs, reference = sys.argv
    digests = dict(zip(pairs[::2], pairs[1::2], strict=True))
    main(socket.socket(fileno=int(fd)), Path(base), Path(stored) if stored else None, digests, reference)
