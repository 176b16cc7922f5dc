"""Trying a study's files before anything is submitted, and noticing when they change afterwards."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from pipeline.errors import InputError
from pipeline.experiment.pool import IMPORT_TIMEOUT_S, THREAD_VARIABLES
from pipeline.experiment.tree import describe_exit
from pipeline.records.files import digest
from pipeline.study import usercode
from pipeline.study.load import Grid


def inspect(grid: Grid) -> list[dict[str, str]]:
    """For each campaign, the hashes of the user's files that it depends on. Raises InputError if one is unusable."""
    solvers = [point.study.experiment for point in grid.points]
    keys = [(solver.function, solver.preload) for solver in solvers]
    found = {key: _hashes(_sources(*key, grid.base), grid.base) for key in dict.fromkeys(keys)}
    return [found[key] for key in keys]


def verify(sources: dict[str, str], base: Path) -> None:
    """Raise InputError unless the files are as they were when they were inspected."""
    for name, content in sources.items():
        path = (base / name).resolve()
        if not path.is_file() or digest(path) != content:
            raise InputError(
                f"{path} has changed or gone since the sweep was submitted. Restore it, or start a new sweep."
            )


def _hashes(paths: list[Path], base: Path) -> dict[str, str]:
    return {os.path.relpath(path, base): digest(path) for path in paths}


def _sources(reference: str, may_import: bool, base: Path) -> list[Path]:
    source = reference.rsplit(":", 1)[0]
    setting = f"experiment.function = {reference!r}"
    if source.endswith(".py") and not (base / source).is_file():
        raise InputError(f"{setting}: there is no file {base / source} (paths are relative to the study file)")
    if not may_import:
        path = base / (source if source.endswith(".py") else source.replace(".", "/") + ".py")
        return [path] if path.is_file() else []
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        try:
            trial = subprocess.run(
                [sys.executable, "-Pm", __name__, reference, base, answer],
                cwd=scratch,
                env={**os.environ, **dict.fromkeys(THREAD_VARIABLES, "1")},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=IMPORT_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{setting}: importing it took more than {IMPORT_TIMEOUT_S} s") from None
        if not answer.exists():
            said = (
                trial.stderr.decode(errors="replace")[-3000:].strip() or f"the import {describe_exit(trial.returncode)}"
            )
            raise InputError(f"{setting} cannot be used:\n{said}")
        return [Path(name) for name in json.loads(answer.read_text())]


def _try_import(reference: str, base: Path, answer: Path) -> None:
    """In a child: import the function, and list its file and the user's other modules that came with it."""
    from inspect import signature

    before = set(sys.modules)
    try:
        function = usercode.load(reference, base)
        try:
            signature(function).bind({}, print)
        except TypeError as error:
            raise InputError(f"it must take two arguments, (params, report): {error}") from None
        except ValueError:
            pass  # Compiled functions may have no signature.
    except InputError as error:
        sys.exit(str(error))
    source = reference.rsplit(":", 1)[0]
    main = (base / source if source.endswith(".py") else Path(sys.modules[source].__file__ or "")).resolve()
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
    files = {vars(sys.modules[name]).get("__file__") for name in set(sys.modules) - before if sys.modules[name]}
    paths = {Path(file).resolve() for file in files if isinstance(file, str) and os.path.isfile(file)}
    own = {path for path in paths if {base, main.parent} & {*path.parents} and not {*installed} & {*path.parents}}
    answer.write_text(json.dumps(sorted(map(str, {main, *own}))))


if __name__ == "__main__":
    _try_import(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
    os._exit(0)  # The module may have started threads.
