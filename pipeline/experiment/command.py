"""An unmodified program: its folder, its command line, and the log file that it writes."""

import contextlib
import os
import shlex
import shutil
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from pipeline.experiment.order import SEED_VARIABLE, Order
from pipeline.experiment.tree import MARK
from pipeline.records.files import last_lines, remove_tree
from pipeline.study.placeholders import fill

TEMPLATE = ".template"
_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    "GFORTRAN_UNBUFFERED_PRECONNECTED": "y",
    # Open MPI 4 and 5 would bind every run's ranks to the same first cores, and limit their number.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # Dragon's own step holds the job's CPUs, so without this another step would wait for ever.
    "SLURM_OVERLAP": "1",
}


def prepare_folder(order: Order) -> None:
    """Make the run's folder afresh, with its inputs copied in and its templates filled."""
    if order.attempts:
        order.attempts.set_aside()
    remove_tree(order.folder)
    order.folder.mkdir(parents=True)
    for name in order.empty_folders:
        (order.folder / name).mkdir(parents=True, exist_ok=True)
    # Templates come last, so that one replaces an old copy of the file that it makes.
    for name, source in sorted(order.inputs.items(), key=lambda item: item[0].endswith(TEMPLATE)):
        target = order.folder / name.removesuffix(TEMPLATE)
        target.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(TEMPLATE):
            target.write_bytes(fill(read_template(source), order.placeholders).encode(errors="surrogateescape"))
        else:
            shutil.copyfile(source, target)
        target.chmod(source.stat().st_mode | 0o200)
    if log := order.spec.experiment.log:
        (order.folder / fill(log, order.placeholders)).unlink(
            missing_ok=True
        )  # An old log may have come with the inputs.


def read_template(path: Path) -> str:
    """Every byte and line ending survives, in whatever encoding the deck is."""
    return path.read_bytes().decode(errors="surrogateescape")


def set_up(order: Order, command: str) -> NoReturn:
    """Become one of the commands that come before the solver."""
    _become(_words(command, order), order)


def execute(order: Order, launcher: list[str], resumes: bool) -> NoReturn:
    """Become the program, or its launcher."""
    solver = order.spec.experiment
    line = solver.resume if resumes and isinstance(solver.resume, str) else solver.command
    if solver.stdin:
        os.dup2(os.open(fill(solver.stdin, order.placeholders), os.O_RDONLY), 0)
    # A terminal makes most programs flush each line. stdbuf does the same behind a pipe, a redirection or a launcher.
    _become([*launcher, "stdbuf", "-oL", *_words(line or "", order)], order)


def _words(command: str, order: Order) -> list[str]:
    return [fill(word, order.placeholders) for word in shlex.split(command)]


def _become(words: list[str], order: Order) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that would be inherited.
        signal.signal(number, signal.SIG_DFL)
    unbuffered_files = {"GFORTRAN_UNBUFFERED_ALL": "y"} if order.spec.experiment.log else {}
    own = {"TERM": "dumb", "PWD": os.getcwd(), MARK: order.mark, SEED_VARIABLE: str(order.seed)}
    environment = {**_DEFAULTS, **unbuffered_files, **os.environ, **own}
    try:
        os.execvpe(words[0], words, environment)
    except OSError as error:
        os.write(2, f"cannot start {words[0]}: {error.strerror}\n".encode())
        os._exit(127)


def copy_path(log: Path) -> Path:
    """Where a log's text is kept while a terminal has its name."""
    return log.with_name(f"{log.name}.copy")


@contextlib.contextmanager
def terminal_in_place_of(log: Path, terminal_fd: int) -> Iterator[None]:
    """Make the log's name a link to a terminal, so that the program flushes each line. Its copy gets the name back."""
    log.parent.mkdir(parents=True, exist_ok=True)
    if log.is_symlink():  # An earlier attempt was killed.
        log.unlink()
    elif log.exists():
        log.rename(copy_path(log))
    log.symlink_to(os.ttyname(terminal_fd))
    try:
        yield
    finally:
        if log.is_symlink():
            log.unlink()
            if copy_path(log).exists():
                copy_path(log).rename(log)


class Tail:
    """Follows a file that may not exist yet, and may be truncated or replaced."""

    def __init__(self, path: Path, consume: Callable[[bytes], None]) -> None:
        self._path = path
        self._consume = consume
        self._fd: int | None = None
        self._position = 0
        self._last = b""

    def read(self) -> bool:
        """Pass on the next piece. False if there is none."""
        if self._fd is None:
            if not self._path.is_file():
                return False
            self._fd, self._position, self._last = os.open(self._path, os.O_RDONLY), 0, b""
        # Read the last bytes again: if they have changed, the file was rewritten, however long it is now.
        data = os.pread(self._fd, 1 << 16, self._position - len(self._last))
        rewritten, new = not data.startswith(self._last), data[len(self._last) :]
        if new and not rewritten:
            self._position, self._last = self._position + len(new), data[-256:]
            self._consume(new)
        elif rewritten or self._replaced(self._fd):
            self.close()
            self._consume(b"\n")
        else:
            return False
        return True

    def skip(self) -> None:
        """Pass over what the file holds now."""
        consume, self._consume = self._consume, lambda _: None
        while self.read():
            pass
        self._consume = consume

    def last_lines(self) -> str:
        return last_lines(self._path)

    def _replaced(self, fd: int) -> bool:
        try:
            return not os.path.samestat(self._path.stat(), os.fstat(fd))
        except FileNotFoundError:
            return False

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
