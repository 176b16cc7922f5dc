"""Naming an option in a message as its reader would give it: on a command line, or to `run_sweep`."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_SPELT_OTHERWISE = {"--amend": "amend=True", "--retry-failed": "retry_failed=True", "--set": "overrides="}
_is_python = ContextVar("is_python", default=False)


def option(flag: str) -> str:
    """`--amend` stays as it is, or becomes `amend=True`."""
    if not _is_python.get():
        return flag
    return _SPELT_OTHERWISE.get(flag) or flag.removeprefix("--").replace("-", "_") + "="


def option_either_way(flag: str) -> str:
    """For results, which are read both in a terminal and in Python."""
    return f"{flag} (in Python, {_SPELT_OTHERWISE[flag]})"


def option_with(flag: str, value: object) -> str:
    """`--out runs/a`, or `out='runs/a'`."""
    return option(flag) + repr(str(value)) if _is_python.get() else f"{flag} {value}"


@contextlib.contextmanager
def worded_for_python() -> Iterator[None]:
    token = _is_python.set(True)
    try:
        yield
    finally:
        _is_python.reset(token)
