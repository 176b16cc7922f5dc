"""Stored records, and writing files so that a reader never sees half of one."""

import contextlib
import functools
import hashlib
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pipeline.errors import InputError
from pipeline.memory import BYTES_PER_JSON_BYTE, require_memory


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def remove_tree(path: Path) -> None:
    """Remove a folder or a file, if it is there. Only root could empty a read-only folder as it is."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(stat.S_IRWXU)
    for home, folders, _ in os.walk(path):
        for folder in (Path(home, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(stat.S_IRWXU)
    shutil.rmtree(path)


def keep_only_log(folder: Path) -> None:
    """Empty a run's folder of all else."""
    if folder.is_dir():
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    for path in folder.glob("*"):
        if path.name != "output.log":
            remove_tree(path)


def require_room(folder: Path) -> None:
    """Raise OSError if the disk or a quota is full. Only a write can tell of a quota."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(os.urandom(1 << 16))  # Zeros would take no room where files are compressed.
        file.flush()
        os.fdatasync(file.fileno())


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def last_lines(path: Path, count: int = 15) -> str:
    """The end of a log, or nothing if there is none."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 8192))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])
    except FileNotFoundError:
        return ""


class Record(BaseModel):
    """Something stored as strict JSON."""

    model_config = ConfigDict(ser_json_inf_nan="strings", serialize_by_alias=True, defer_build=True)

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        """Raises OutOfMemory where the parser could hang."""
        require_memory(BYTES_PER_JSON_BYTE * len(json_data))
        return super().model_validate_json(json_data, **options)

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(exclude_none=True) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The record at `path`, or None if there is no such file."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError as error:
            raise InputError(f"{path} is damaged, or was written by a later version: {error}") from None

    @classmethod
    def read_if_whole(cls, path: Path) -> Self | None:
        """The record at `path`, or None if there is none or it is damaged."""
        try:
            return cls.read(path)
        except InputError:
            return None

    @classmethod
    def is_damaged(cls, path: Path) -> bool:
        try:
            cls.read(path)
        except InputError:
            return True
        return False


def verify(checked: Mapping[str, str], base: Path) -> None:
    """Raise InputError unless the files that are used in place are as they were when they were inspected."""
    for name, content in checked.items():
        path = (base / name).resolve()
        if not path.is_file() or _digest_of_version(path, path.stat().st_ctime_ns) != content:
            raise InputError(f"{path} has changed or gone since the sweep was submitted. Restore it, or start anew.")


@functools.lru_cache(maxsize=1024)
def _digest_of_version(path: Path, changed_ns: int) -> str:
    return digest(path)
