"""A program that imports one of the user's callables, and lists its file and their other modules that came with it."""

import inspect
import json
import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from pipeline.errors import InputError
from pipeline.study import usercode
from pipeline.study.stored_function import StoredModules

# Code in these folders is not the user's, even if they lie beside the study. The last is our own package.
_LIBRARIES = [
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")),
    Path(__file__).resolve().parents[1],
]


def main(reference: str, stored: Path | None, arguments: str, base: Path, answer: Path) -> None:
    """Write the files to `answer` as JSON, or exit with what is wrong."""
    modules_before = set(sys.modules)
    try:
        function = usercode.load_from(reference, base, stored)
    except InputError as error:
        sys.exit(str(error))
    _require_arguments(function, arguments)
    sources = [] if stored else [_source_file(reference, base)]
    folders = [base, *(source.parent for source in sources)]
    imported = _files_of(set(sys.modules) - modules_before)
    own = {path for path in imported if _is_inside(path, folders) and not _is_inside(path, _LIBRARIES)}
    answer.write_text(json.dumps(sorted(str(path) for path in {*sources, *own})))


def _require_arguments(function: Callable[..., object], arguments: str) -> None:
    try:
        inspect.signature(function).bind(*arguments.split(","))
    except TypeError as error:
        sys.exit(f"it must take the arguments ({arguments}): {error}")
    except ValueError:
        return  # A compiled function may have no signature, so only a run can tell.


def _source_file(reference: str, base: Path) -> Path:
    source = reference.rsplit(":", 1)[0]
    if source.endswith(".py"):
        return (base / source).resolve()
    return Path(sys.modules[source].__file__ or "").resolve()


def _files_of(modules: set[str]) -> set[Path]:
    files = set()
    for name in modules:
        # Not by getattr, to which a lazy module would answer with further imports.
        members = getattr(sys.modules[name], "__dict__", {})
        file, is_stored = members.get("__file__"), isinstance(members.get("__loader__"), StoredModules)
        if isinstance(file, str) and os.path.isfile(file) and not is_stored:
            files.add(Path(file).resolve())
    return files


def _is_inside(path: Path, folders: list[Path]) -> bool:
    return any(folder in path.parents for folder in folders)


if __name__ == "__main__":
    _, reference, stored, arguments, base, answer = sys.argv
    main(reference, Path(stored) if stored else None, arguments, Path(base), Path(answer))
    os._exit(0)  # The module may have started threads.
