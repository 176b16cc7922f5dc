"""Stopping with a clear error before a limit on memory, such as a login node's `ulimit -v`, is reached.

Two libraries can hang when they are refused memory, so there is no error to catch afterwards. pydantic's compiled core
panics, and may deadlock while it prints the backtrace. The OpenBLAS in SciPy asks for its buffers again for ever.
"""

import contextlib
import importlib
import mmap
import os
import resource
import sys
from collections.abc import Iterator
from types import ModuleType

from pipeline.errors import PipelineError

RESERVE_BYTES = 32 << 20  # For the work between one check and the next, and for reporting the error.
BYTES_PER_JSON_BYTE = 30  # While it is being parsed.
LIBRARY_BYTES = 96 << 20  # NumPy, scipy.special and scipy.stats each map about 80 MB, with one thread.

_LIMITS = {"ulimit -v": resource.RLIMIT_AS, "ulimit -d": resource.RLIMIT_DATA}
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


class OutOfMemory(PipelineError):
    def __init__(self, *_: object) -> None:
        limits = " and ".join(f"`{name}` is {limit // 1024} kB" for name, limit in _limits().items())
        cure = f"{limits}. Raise that limit, or use" if limits else "use"
        super().__init__(f"out of memory: {cure} a node with more, and run the same command again")


def _limits() -> dict[str, int]:
    soft = {name: resource.getrlimit(kind)[0] for name, kind in _LIMITS.items()}
    return {name: limit for name, limit in soft.items() if limit != resource.RLIM_INFINITY}


def require_memory(size_bytes: int = 0) -> None:
    """Raise OutOfMemory unless this process's limits leave that much, and a reserve."""
    if _limits():
        try:
            mmap.mmap(-1, size_bytes + RESERVE_BYTES, flags=mmap.MAP_PRIVATE).close()  # No page is touched.
        except OSError:
            raise OutOfMemory from None


@contextlib.contextmanager
def explaining_memory_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise OutOfMemory from None


def import_scipy(module: str) -> ModuleType:
    """`scipy.<module>`, which is slow to import. Raises OutOfMemory."""
    return _import_last("numpy", "scipy.special", f"scipy.{module}")


def import_moocore() -> ModuleType:
    """It brings NumPy, which campaigns with one objective can do without. Raises OutOfMemory."""
    return _import_last("numpy", "moocore")


def _import_last(*names: str) -> ModuleType:
    """The last of these libraries, which needs the others."""
    for name in names:
        if name not in sys.modules and _limits():
            require_memory(LIBRARY_BYTES)
            with _one_blas_thread():
                importlib.import_module(name)
    return importlib.import_module(names[-1])


@contextlib.contextmanager
def _one_blas_thread() -> Iterator[None]:
    """As it loads, OpenBLAS maps 40 MB for each core, and a login node has many."""
    before = os.environ.get(_BLAS_THREADS)
    os.environ[_BLAS_THREADS] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_BLAS_THREADS]
        else:
            os.environ[_BLAS_THREADS] = before
