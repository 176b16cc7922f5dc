"""Supplying keepers to the tasks on one node. This side imports none of the user's code."""

import contextlib
import itertools
import socket
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

IMPORT_TIMEOUT_S = 900
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)


class Recipe(NamedTuple):
    """Runs with equal recipes can share a fork server. Libraries read threads and GPUs when they are imported."""

    preload: str
    base: str
    variables: tuple[tuple[str, str], ...]
    unset: tuple[str, ...]
    inputs: tuple[tuple[str, str], ...]  # What the import finds in its working folder.
    sources: tuple[tuple[str, str], ...]  # The files that are used in place, with their digests.
    stored: str  # The file of the function to preload, if it was given in Python.


class Pool:
    """One node's fork servers, and their keepers that have no run at the moment."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._lock = threading.Lock()
        self._servers: dict[Recipe, tuple[subprocess.Popen[bytes], socket.socket]] = {}
        self._idle: dict[Recipe, list[Connection]] = defaultdict(list)

    @contextlib.contextmanager
    def keeper(self, recipe: Recipe) -> Iterator[Connection]:
        """An idle keeper. Raises EOFError or OSError if none can be started. After an error it is not reused."""
        with self._lock:
            connection = self._idle[recipe].pop() if self._idle[recipe] else None
        connection = connection or self._new_keeper(recipe)
        try:
            yield connection
        except BaseException:
            connection.close()
            with self._lock:  # What ended this one may have ended its idle siblings too.
                for sibling in self._idle.pop(recipe, []):
                    sibling.close()
            raise
        with self._lock:
            self._idle[recipe].append(connection)

    def close(self) -> None:
        for server, requests in self._servers.values():
            requests.close()
            server.wait(60)
        for connection in (connection for connections in self._idle.values() for connection in connections):
            connection.close()

    def _new_keeper(self, recipe: Recipe) -> Connection:
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            if recipe not in self._servers or self._servers[recipe][0].poll() is not None:
                self._servers[recipe] = self._start_server(recipe)
            socket.send_fds(self._servers[recipe][1], [b"."], [theirs.fileno()])
        connection = Connection(ours.detach())
        if not connection.poll(IMPORT_TIMEOUT_S):
            raise TimeoutError(f"importing the solver took more than {IMPORT_TIMEOUT_S} s")
        connection.recv()  # `Ready`.
        return connection

    def _start_server(self, recipe: Recipe) -> tuple[subprocess.Popen[bytes], socket.socket]:
        environment = {name: value for name, value in self._environment.items() if name not in recipe.unset}
        ours, theirs = socket.socketpair()
        arguments = [
            str(theirs.fileno()),
            recipe.base,
            recipe.stored,
            *itertools.chain(*recipe.sources),
            recipe.preload,
        ]
        with theirs:
            server = subprocess.Popen(
                [sys.executable, "-Pm", "pipeline.experiment.server", *arguments],
                cwd=linked(recipe.inputs, Path(tempfile.mkdtemp(prefix="import-", dir="."))) if recipe.inputs else None,
                env=environment | dict(recipe.variables),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        return server, ours


def linked(files: Iterable[tuple[str, str | Path]], folder: Path) -> Path:
    """Make the files appear in `folder` under their names."""
    for name, path in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(path)
    return folder
