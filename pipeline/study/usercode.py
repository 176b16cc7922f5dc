"""Importing what a study names as `file.py:name` or `package.module:name`, or loading a stored function."""

import functools
import importlib
import importlib.util
import sys
import threading
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.study import stored_function
from pipeline.study.base import IN_PYTHON, unknown
from pipeline.study.stored_function import Functions

_importing = threading.RLock()


def load(reference: str, base: Path, functions: Functions | None = None) -> Any:
    """Import and return the callable. As for a script, the files beside it become importable.

    A function that was given in Python is loaded only if it is among the stored `functions`.
    """
    stored = (functions or {}).get(reference)
    return load_from(reference, base, stored.path if stored else None)


@functools.cache
def load_from(reference: str, base: Path, stored: Path | None) -> Any:
    """The same, given the file of a stored function."""
    source, name = reference.rsplit(":", 1)
    sys.dont_write_bytecode = True  # No __pycache__ among the user's files.
    if reference.startswith(IN_PYTHON):
        if stored is None:
            raise InputError(f"{reference} was given in Python, and is not loaded here")
        with _importing:
            return stored_function.load(stored)
    path = (base / source).resolve()
    folder = str(path.parent if source.endswith(".py") else base)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    with _importing:  # Campaigns load their planners side by side, and none may see half a module.
        module = _import_file(path) if source.endswith(".py") else importlib.import_module(source)
    found = getattr(module, name, None)
    if not callable(found):
        defined = [key for key, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__]
        raise InputError(f"{source}: {unknown('name', name, defined)}")
    return found


def _was_imported_as(name: str, path: Path) -> bool:
    return getattr(sys.modules.get(name), "__file__", None) == str(path)


def _import_file(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    name = path.stem
    if name in sys.modules and not _was_imported_as(name, path):
        name = f"{path.stem}@{path.parent}"  # The user's random.py must not replace the standard library's.
    if _was_imported_as(name, path):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
