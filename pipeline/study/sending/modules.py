"""Finding the user's own modules that a function needs: those beside the notebook, or on a path that it has added."""

import contextlib
import functools
import importlib.util
import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from pipeline.errors import InputError
from pipeline.study.sending import bytecode
from pipeline.study.sending.secrets import Secret, Secrets
from pipeline.study.stored_function import ModuleSource

_NEVER_OWN = ("pipeline", "__main__")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


@functools.cache
def _path_of_a_job() -> set[Path]:
    command = [sys.executable, "-Pc", "import json, sys; print(json.dumps(sys.path))"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {Path(entry).resolve() for entry in json.loads(printed.splitlines()[-1])}


def added_folders() -> list[Path]:
    """The working folder, and those from which this session imports and a new Python would not."""
    searched = (Path(entry).resolve() for entry in sys.path)
    return list(dict.fromkeys([Path.cwd(), *(each for each in searched if each not in _path_of_a_job())]))


def own_modules(names: Iterable[str], secrets: Secrets) -> dict[str, ModuleSource]:
    """Those of the named modules that are the user's, and all of the user's that these import, wherever they do so."""
    folders = [folder for folder in added_folders() if not _LIBRARY_FOLDERS.intersection(folder.parts)]
    found: dict[str, ModuleSource] = {}
    waiting, seen = list(names), set()
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        if module := _source(name, folders):
            found[name] = module
            waiting += [name.rpartition(".")[0], *_checked_imports(name, module, secrets)]
    return dict(sorted(found.items()))


def _source(name: str, folders: list[Path]) -> ModuleSource | None:
    top, *below = name.split(".")
    home = _home(top) if top and top not in _NEVER_OWN else None
    if home is None or home not in folders:
        return None
    stem = home.joinpath(top, *below)
    for path in (stem / "__init__.py", stem.with_suffix(".py")):
        if path.is_file():
            return ModuleSource(str(path), importlib.util.decode_source(path.read_bytes()))
    return ModuleSource(str(stem / "__init__.py"), "") if stem.is_dir() else None


def _home(name: str) -> Path | None:
    """The folder from which Python takes a top-level module. This does not import it."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    places = list(spec.submodule_search_locations or []) or ([spec.origin] if spec.origin and spec.has_location else [])
    return Path(places[0]).parent.resolve() if places else None


def _checked_imports(name: str, module: ModuleSource, secrets: Secrets) -> list[str]:
    """What the module imports. Raises InputError if it cannot be sent."""
    try:
        code = module.compiled()
        secrets.check_text(module.text)
        secrets.check_named(bytecode.assigned_constants(code))
    except SyntaxError as error:
        raise InputError(f"it imports {module.path}, which is not valid Python: {error}") from None
    except Secret as secret:
        raise InputError(f"{module.path}, which it imports, {secret}") from None
    package = name if module.is_package else name.rpartition(".")[0]
    imports = []
    for imported in bytecode.imported_modules(code):
        with contextlib.suppress(ImportError):  # A relative import that leads nowhere.
            imports.append(importlib.util.resolve_name(imported, package))
    return imports
