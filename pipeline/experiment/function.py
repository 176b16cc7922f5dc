"""The user's Python function, in a forked child. Only that child runs its body."""

import contextlib
import faulthandler
import io
import json
import marshal
import math
import os
import pickle
import struct
import sys
import traceback
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import IO, Any

import numpy as np

from pipeline.experiment import seeds, tree
from pipeline.experiment.order import Order
from pipeline.records.files import replacing
from pipeline.study.solver import Solver

# Larger bulk output skips the DDict and goes straight to the output folder.
MAX_RELAYED_BYTES = 32 << 20
MAX_OUTPUT_GIB = 256
MAX_SCALARS = 1000  # Each is kept for every run, and is a column of the results.
_LENGTH = struct.Struct("<I")


def solve(order: Order, messages_fd: int, arrays_fd: int) -> None:
    """Run the solver. Its reports, and then a dict with its result, go to `messages_fd`."""

    def report(step: float, **metrics: float) -> None:
        try:
            number = float(step)
            if not math.isfinite(number):
                raise ValueError
            is_time = isinstance(step, float) or not number.is_integer()
            values = {name: float(value) for name, value in metrics.items()}
        except (TypeError, ValueError, OverflowError):
            raise TypeError(f"expected report(step, name=number, ...), got {step!r:.80} and {metrics!r:.200}") from None
        _send(messages_fd, (number if is_time else int(number), values))

    _call(order.spec.experiment.function or "", (dict(order.params), report), order, messages_fd, arrays_fd)


def score(order: Order, messages_fd: int, arrays_fd: int, spool: IO[bytes]) -> None:
    """Run a command's score function on its folder and on the batches of reports in `spool`."""
    trace: list[dict[str, float]] = []
    with contextlib.suppress(EOFError):
        while True:
            trace += ({"step": step, **metrics} for step, metrics in pickle.load(spool))
    _call(order.spec.experiment.score or "", (order.folder, trace), order, messages_fd, arrays_fd)


def _send(fd: int, message: Any) -> None:
    data = marshal.dumps(message)
    data = _LENGTH.pack(len(data)) + data
    while data:
        data = data[os.write(fd, data) :]


def _call(reference: str, arguments: tuple[Any, ...], order: Order, messages_fd: int, arrays_fd: int) -> None:
    faulthandler.enable()
    try:
        returned = seeds.load_seeded(reference, order)(*arguments)
    except BaseException as error:
        _send(messages_fd, {"error": describe(error)})
    else:
        _send(messages_fd, _result(returned, order, arrays_fd))
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        tree.libc.fflush(None)


def describe(error: BaseException) -> str:
    """Print the traceback from the user's first frame on, and return the exception's last line."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("pipeline.", "importlib")):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
    return f"{type(error).__name__}: {error}"[:1000]


def messages(buffer: bytearray) -> Iterator[Any]:
    """Take the whole messages out of `buffer`."""
    data, start = bytes(buffer), 0
    while start + _LENGTH.size <= len(data):
        body = start + _LENGTH.size
        end = body + _LENGTH.unpack_from(data, start)[0]
        if end > len(data):
            break
        yield marshal.loads(data[body:end])
        start = end
    del buffer[:start]


def _result(returned: Any, order: Order, arrays_fd: int) -> dict[str, Any]:
    """Its scalars go under "outputs", the score among them. The keeper looks for the objectives there."""
    solver = order.spec.experiment
    named = _by_name(returned, solver)
    outputs = {name: number for name, value in named.items() if (number := _scalar(value)) is not None}
    if len(outputs) > MAX_SCALARS:
        limit = f"the limit is {MAX_SCALARS:,}. Return them together as an array, or write them to the run's folder"
        return {"error": f"returned {len(outputs):,} single numbers; {limit}"}
    if not solver.names_objectives:
        try:
            outputs["score"] = float(named["score"])
        except (KeyError, TypeError, ValueError, OverflowError):
            expected = 'expected a number, or a dict with a number under "score"'
            return {"outputs": outputs, "error": f"returned {returned!r:.200}; {expected}"}
    named.pop("score", None)
    if not named or not all(math.isfinite(outputs.get(name, 0)) for name in solver.objectives):
        return {"outputs": outputs}
    return {"outputs": outputs, **_store(named, outputs.get(solver.score_name), order, arrays_fd)}


def _by_name(returned: Any, solver: Solver) -> dict[str, Any]:
    if isinstance(returned, dict):
        return {str(name).encode(errors="backslashreplace").decode(): value for name, value in returned.items()}
    is_infeasible = _scalar(returned) in (math.inf, -math.inf)
    return {solver.score_name if is_infeasible else "score": returned}


def _scalar(value: Any) -> float | None:
    """The real number that it is, in whichever library's type. None for anything else."""
    try:
        if getattr(value, "shape", None) == ():
            value = value.tolist() if hasattr(value, "tolist") else value.item()  # Only `tolist` respects a mask.
        return float(value) if isinstance(value, Real | Decimal) else None
    except (AttributeError, TypeError, ValueError, OverflowError, RuntimeError):
        return None


def _store(named: dict[str, Any], score: float | None, order: Order, arrays_fd: int) -> dict[str, Any]:
    """Write the run's bulk output, if it may be wanted. `score` is None if it is a metric."""
    arrays = {name: _array(value) for name, value in named.items()}
    size = sum(array.nbytes for array in arrays.values())
    if size > MAX_OUTPUT_GIB << 30:
        limit = f"the limit is {MAX_OUTPUT_GIB} GiB. Write larger results to the run's folder"
        return {"error": f"returned {size / (1 << 30):,.1f} GiB of arrays; {limit}"}
    if not order.could_lead_with(score):
        return {"has_output": True}
    try:
        with replacing(order.output_path) if size > MAX_RELAYED_BYTES else io.FileIO(arrays_fd, "w") as file:
            _write_npz(file, arrays)
    except OSError as error:
        return {"interrupted": f"could not store its output: {error}"}
    return {"has_output": True, "output_stored": True}


def _array(value: Any) -> np.ndarray[Any, Any]:
    """What NumPy could store only by pickling is kept as JSON text, so that loading it runs no code."""
    try:
        if hasattr(value, "__dlpack__"):  # NumPy will not fetch PyTorch's or CuPy's arrays from a GPU.
            for method in ("detach", "cpu", "get"):
                value = getattr(value, method)() if hasattr(value, method) else value
        if not (array := np.asarray(value)).dtype.hasobject:
            return array
    except (TypeError, ValueError, RuntimeError):
        pass  # It is no array, such as a list of rows of different lengths.
    return np.asarray(json.dumps(value, skipkeys=True, default=_as_json))


def _as_json(item: Any) -> Any:
    return item.tolist() if hasattr(item, "tolist") else repr(item)


def _write_npz(file: IO[bytes], arrays: dict[str, np.ndarray[Any, Any]]) -> None:
    # np.savez would take arrays named "file" or "allow_pickle" for its own arguments.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
