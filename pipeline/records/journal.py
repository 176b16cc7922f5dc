"""Append-only logs of records: one numbered segment per attempt, each with one writer."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import ValidationError

from pipeline.errors import InputError
from pipeline.records.experiment import Candidate, Experiment
from pipeline.records.files import Record

R = TypeVar("R", bound=Record)


class Entry(Record):
    """A line of a campaign's journal: one of these is set."""

    planned: list[Candidate] | None = None
    ended: Experiment | None = None
    control: Experiment | None = None  # A point that had worked, run again to test the machine. It is no result.
    retried: list[Candidate] | None = None  # Failed runs that are to run again.


class Writer:
    """Appends to a segment of its own, made at the first write. It holds no file open between writes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path: Path | None = None

    def append(self, *records: Record) -> None:
        """Write the records and wait until they are on disk."""
        if not records:
            return
        # A write that fails may leave half a line, which must stay the last of its segment.
        path, self._path = self._path or self._new_segment(), None
        with path.open("a", encoding="utf-8") as file:
            file.write("".join(record.model_dump_json(exclude_defaults=True) + "\n" for record in records))
            file.flush()
            os.fdatasync(file.fileno())
        self._path = path

    def _new_segment(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        numbers = itertools.count(1)
        while True:
            path = self._folder / f"{next(numbers):06}.jsonl"
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                continue
            return path


class Reader(Generic[R]):
    """Reads all segments, also while they are being written. Each pass gives only what is new."""

    def __init__(self, folder: Path, kind: type[R]) -> None:
        self._folder = folder
        self._kind = kind
        self._offsets: dict[Path, int] = {}

    def __iter__(self) -> Iterator[R]:
        """Raises InputError for damage anywhere but in a segment's last line, which a crash may have torn."""
        for path in sorted(self._folder.glob("*.jsonl")):
            with path.open("rb") as file:
                offset = file.seek(self._offsets.get(path, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    try:
                        record = self._kind.model_validate_json(line)
                    except ValidationError:
                        if file.read(1):
                            raise InputError(f"{path} is damaged in the line at byte {offset}") from None
                        break
                    offset = self._offsets[path] = offset + len(line)
                    yield record
