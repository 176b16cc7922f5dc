"""Keeping one copy on disk of each large input that finished runs left as it was.

A live run has copies of its own, because a solver may write to its inputs. Afterwards each unchanged one becomes a hard
link to one read-only file, so the folder stays whole for whatever reads or archives it. That file is not the frozen
input, so nothing that is done in a finished run's folder can reach a later run.
"""

import filecmp
import logging
import os
import stat
import uuid
from pathlib import Path

from pipeline.experiment.command import TEMPLATE
from pipeline.experiment.order import Order
from pipeline.experiment.outcome import Outcome
from pipeline.records.experiment import Status

logger = logging.getLogger(__name__)

MIN_SHARED_BYTES = 1 << 16  # Smaller files save little, and are the ones that people edit to try something.
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def is_shareable(name: str, size: int) -> bool:
    return size >= MIN_SHARED_BYTES and not name.endswith(TEMPLATE)


def share_unchanged(order: Order, result: Outcome | None) -> None:
    """Give up the run's own copies of the large inputs that it did not change. `result` is None if it was stopped."""
    if order.spec.experiment.keep_runs == "best":
        return  # Only one folder will keep its inputs.
    # Ranks on other nodes may outlive a run that did not finish, with its files open, until those nodes are cleared.
    is_still = not order.launcher or (result is not None and result.status is Status.DONE and not result.verdict)
    for name, frozen in order.inputs.items():
        try:
            if is_shareable(name, frozen.stat().st_size) and _is_own_file(order.folder, name):
                _share(order.folder / name, frozen, may_give=is_still)
        except OSError as error:  # Such as a file system without hard links.
            logger.debug("%s keeps its own %s: %s", order.folder, name, error)
    filecmp.clear_cache()


def _is_own_file(folder: Path, name: str) -> bool:
    """The solver may have replaced the file or its folder with a link, which may lead to the user's data."""
    path = folder / name
    return path.is_file() and path.resolve() == folder.resolve() / name and path.stat().st_nlink == 1


def _share(copy: Path, frozen: Path, may_give: bool) -> None:
    """Link `copy` to the shared file. If there is none that will do, it becomes the shared file."""
    shared = frozen.parent / "shared" / frozen.name
    if _joins(copy, shared) or not may_give or not filecmp.cmp(copy, frozen, shallow=False):
        return
    shared.parent.mkdir(exist_ok=True)
    try:
        os.link(copy, shared)
    except FileExistsError:
        if _joins(copy, shared):  # Another run has ended at the same time.
            return
        _link(copy, shared)
    copy.chmod(copy.stat().st_mode & ~_WRITABLE)


def _joins(copy: Path, shared: Path) -> bool:
    """False if the shared file is missing, differs, or has as many links as the file system allows."""
    try:
        if filecmp.cmp(copy, shared, shallow=False):
            _link(shared, copy)
            return True
    except OSError as error:
        logger.debug("cannot link to %s: %s", shared, error)
    return False


def _link(source: Path, target: Path) -> None:
    """Make `target` another name for `source`, without a moment in which it is missing."""
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        os.link(source, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
