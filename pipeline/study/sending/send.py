"""Putting a reference in the place of each function in a study's table, and storing the function."""

import functools
import hashlib
import io
import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.study import stored_function
from pipeline.study.base import IN_PYTHON
from pipeline.study.sending.constants import require_constants_as_in_files
from pipeline.study.sending.fingerprint import Fingerprint
from pipeline.study.sending.modules import added_folders, own_modules
from pipeline.study.sending.pickler import Pickler
from pipeline.study.sending.secrets import Secret, Secrets
from pipeline.study.stored_function import StoredFunction

MAX_STORED_MB = 500  # Each node reads it whole, and each version of the function stores it again.


class Sender:
    """Names the functions that it meets. Two that share a name are numbered in that order."""

    def __init__(self) -> None:
        self._functions: dict[str, tuple[str, Any]] = {}  # By reference, the setting and the function.

    def with_references(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self.with_references(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
        if isinstance(value, list):
            return [self.with_references(item, key) for item in value]
        return self._reference(key, value) if callable(value) else value

    def _reference(self, setting: str, function: Any) -> str:
        first = IN_PYTHON + _name_of(function)
        references = itertools.chain([first], (f"{first}_{number}" for number in itertools.count(2)))
        return next(each for each in references if self._functions.setdefault(each, (setting, function))[1] is function)

    def store(self, folder: Path, keys: Mapping[str, str]) -> dict[str, StoredFunction]:
        """Write each function to a file in `folder`. Raises InputError if one cannot be sent, or holds a secret."""
        stored = {}
        for reference, (setting, function) in self._functions.items():
            try:
                stored[reference] = _store(function, folder, Secrets(keys))
            except InputError as error:
                name = reference.removeprefix(IN_PYTHON)
                raise InputError(f"{setting} = {name} cannot be sent to a job: {error}") from None
        return stored


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None) or type(function).__name__
    return re.sub(r"\W", "", str(name)) or "function"


def _store(function: Any, folder: Path, secrets: Secrets) -> StoredFunction:
    fingerprint = Fingerprint(function, secrets)
    modules = own_modules(fingerprint.modules, secrets)
    require_constants_as_in_files(modules, fingerprint.attributes_set)
    parts = fingerprint.parts | {f"module {name}": _digest(module.text) for name, module in modules.items()}
    path = folder / f"{_digest(json.dumps([stored_function.PYTHON, parts], sort_keys=True))}.function"
    stored_function.write(path, _pickled(function, secrets), modules, added_folders())
    return StoredFunction(path, parts)


def _pickled(function: Any, secrets: Secrets) -> bytes:
    file = io.BytesIO()
    try:
        Pickler(file).dump(function)
    except Exception as error:  # An object's own __reduce__ may raise anything.
        raise InputError(f"it cannot be stored ({type(error).__name__}: {error})") from None
    pickled = file.getvalue()
    if (size_mb := len(pickled) >> 20) > MAX_STORED_MB:
        raise InputError(
            f"with the data that it uses, it takes {size_mb:,} MB; the limit is {MAX_STORED_MB} MB. Save the data to "
            "a file, and read that inside the function"
        )
    try:
        secrets.check_bytes(pickled)
    except Secret as secret:
        raise InputError(f"it {secret}") from None
    return pickled


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
