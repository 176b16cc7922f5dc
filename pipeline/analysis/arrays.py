"""A short description of the arrays that a run returned."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pipeline.records.outputs import ArraySummary

MAX_SCANNED_BYTES = 256 << 20  # The next round waits for this, so a larger array gets no range.


def describe(npz: Path | IO[bytes]) -> dict[str, ArraySummary]:
    with zipfile.ZipFile(npz) as archive:
        return {member.filename.removesuffix(".npy"): _describe(archive, member) for member in archive.infolist()}


def _describe(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> ArraySummary:
    with archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file, max_header_size=member.file_size)
        summary = ArraySummary(shape=list(shape), dtype="structured" if dtype.names else str(dtype))
        if dtype.kind in "biuf" and math.prod(shape) * dtype.itemsize <= MAX_SCANNED_BYTES:
            file.seek(0)
            summary.low, summary.high = _finite_range(npy.read_array(file))
    return summary


def _finite_range(array: np.ndarray[Any, Any]) -> tuple[float | None, float | None]:
    finite = array[np.isfinite(array)]
    if not finite.size:
        return None, None
    number = float if array.dtype.kind == "f" else int
    return number(finite.min()), number(finite.max())
