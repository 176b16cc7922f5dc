"""Trying a study's files before anything is submitted."""

import difflib
import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Callable
from pathlib import Path, PurePath

from pipeline.errors import InputError
from pipeline.experiment.command import TEMPLATE, read_template
from pipeline.experiment.pool import IMPORT_TIMEOUT_S, THREAD_VARIABLES, linked
from pipeline.experiment.tree import describe_exit
from pipeline.records.campaign import Sources
from pipeline.records.files import digest
from pipeline.study.load import Grid
from pipeline.study.model import Study
from pipeline.study.solver import PLACEHOLDER, Solver, fill, unquoted

MAX_FILES = 10_000
# These may differ between a login node and a compute node, and change with the system's updates.
_SYSTEM = ("/usr/bin/", "/bin/", "/usr/lib", "/usr/sbin/")
_SCRIPTS = (".py", ".sh", ".jl", ".pl", ".R", ".m")


def inspect(grid: Grid) -> list[Sources]:
    """For each campaign, the user's files that it depends on. Raises InputError if one is unusable."""
    hashed, imported = functools.cache(_digest), functools.cache(_imported)
    found: dict[str, Sources] = {}
    sources = []
    for study in (point.study for point in grid.points):
        solver = study.experiment
        fixed = {name: parameter.value for name, parameter in study.parameters.items() if parameter.fixed}
        words = [fill(word, fixed) for word in shlex.split(solver.command or "")]
        paths = [word for index, word in enumerate(words) if not index or word.endswith(_SCRIPTS)]
        key = repr((solver, paths, list(study.free), study.user_code))
        if key not in found:
            _require_plain_spaces(solver.command or "")
            copied = _inputs(solver, paths, grid.base)
            _require_placeholders(study, copied)
            checked = _programs(paths)
            for setting, (reference, arguments) in study.user_code.items():
                checked += imported(setting, reference, arguments, solver.preload, grid.base, tuple(copied.items()))
            found[key] = _sources(checked, copied, grid.base, hashed)
        sources.append(found[key])
    return sources


def _digest(path: Path) -> str:
    try:
        return digest(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _sources(checked: list[Path], copied: dict[str, Path], base: Path, hashed: Callable[[Path], str]) -> Sources:
    # Equal content may be a program in one place and data in another.
    names = {path: hashed(path) + "x" * os.access(path, os.X_OK) for path in copied.values()}
    return Sources(
        checked={os.path.relpath(path, base): hashed(path) for path in checked},
        copied={name: names[path] for name, path in copied.items()},
        origins={content: path for path, content in names.items()},
    )


def _inputs(solver: Solver, paths: list[str], base: Path) -> dict[str, Path]:
    """What is copied into each run's folder, by its name there."""
    copied: dict[str, Path] = {}
    for entry in solver.files:
        top = Path(os.path.abspath(base / Path(entry).expanduser()))
        if not top.exists():
            raise InputError(f"experiment.files: there is no {top} (paths are relative to the study file)")
        if top in (base, *base.parents):
            raise InputError(f"experiment.files: {entry!r} holds the study and its results; name the files themselves")
        walked = (Path(home, name) for home, _, names in os.walk(top, followlinks=True) for name in names)
        for path in walked if top.is_dir() else [top]:
            if "__pycache__" not in path.parts and copied.setdefault(str(path.relative_to(top.parent)), path) != path:
                raise InputError(f"experiment.files: two files would both be copied as {path.relative_to(top.parent)}")
            if len(copied) > MAX_FILES:
                raise InputError(f"experiment.files: more than the limit of {MAX_FILES:,} files; use absolute paths")
    program = paths[0] if paths and "/" in paths[0] else None
    for setting, word in {"command": program, "stdin": solver.stdin}.items():
        if word and not os.path.isabs(word) and not PLACEHOLDER.search(word):
            name = os.path.normpath(word)
            if not (source := copied.get(name + TEMPLATE) or copied.get(name)):
                if name.startswith("..") or not (base / name).is_file():
                    raise InputError(f"experiment.{setting}: {word} will not be in the run's folder; add it to files")
                source = copied[name] = base / name
            if setting == "command":
                _require_executable(source)
    return dict(sorted(copied.items()))


def _require_plain_spaces(command: str) -> None:
    """Those pasted from a document look the same, but do not separate arguments."""
    if odd := re.search(r"[^\S\x00-\x9f]", unquoted(command)):
        problem = f"experiment.command = {command!r} has a {unicodedata.name(odd[0])}"
        raise InputError(f"{problem}. Type a plain space instead, or quote the argument if it is meant")


def _require_executable(path: Path) -> None:
    if not os.access(path, os.X_OK):
        raise InputError(f"experiment.command: {path} is not executable; run chmod +x on it")
    with path.open("rb") as file:
        if (first := file.readline(200)).startswith(b"#!") and first.endswith(b"\r\n"):
            raise InputError(f"experiment.command: {path} has Windows line endings, so it cannot start; run dos2unix")


def _programs(paths: list[str]) -> list[Path]:
    """The program and scripts that a command uses where they are."""
    found = [shutil.which(word) if not index and "/" not in word else word for index, word in enumerate(paths)]
    ours = Path(sys.executable).resolve()
    real = [Path(word).resolve() for word in found if word and os.path.isabs(word) and os.path.isfile(word)]
    return [path for path in real if not str(path).startswith(_SYSTEM) and path != ours and "shims" not in path.parts]


def _require_placeholders(study: Study, copied: dict[str, Path]) -> None:
    """A parameter that reaches the program nowhere would be searched in vain."""
    solver = study.experiment
    if not solver.command:
        return
    templates = [read_template(path) for name, path in copied.items() if name.endswith(TEMPLATE)]
    used = {name for text in (solver.command, solver.stdin or "", *templates) for name in PLACEHOLDER.findall(text)}
    for name in sorted(study.free.keys() - used):
        problem = f"parameters.{name} is not used: {{{name}}} is neither in the command nor in a {TEMPLATE} file"
        if near := difflib.get_close_matches(name, used - study.parameters.keys(), 1, 0.6):
            raise InputError(f"{problem}. Is {{{near[0]}}} meant to be it?")
        for path in (path for path in copied.values() if path.stat().st_size < 1 << 20):
            if name in PLACEHOLDER.findall(read_template(path)) and PurePath(path).suffix not in _SCRIPTS:
                raise InputError(f"{problem}. To have it filled in {path.name}, rename that {path.name}{TEMPLATE}")
        print(f"warning: {problem}", file=sys.stderr)


def _imported(
    setting: str, reference: str, arguments: str, may_import: bool, base: Path, copied: tuple[tuple[str, Path], ...]
) -> list[Path]:
    """The files of a Python callable, found by importing it in a child process."""
    source = reference.rsplit(":", 1)[0]
    setting = f"{setting} = {reference!r}"
    if source.endswith(".py") and not (base / source).is_file():
        raise InputError(f"{setting}: there is no file {base / source} (paths are relative to the study file)")
    if not may_import:
        path = base / (source if source.endswith(".py") else source.replace(".", "/") + ".py")
        return [path] if path.is_file() else []
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, ".answer")
        try:
            trial = subprocess.run(
                [sys.executable, "-Pm", "pipeline.experiment.trial", reference, arguments, base, answer],
                cwd=linked(copied, Path(scratch)),
                env={**os.environ, **dict.fromkeys(THREAD_VARIABLES, "1")},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=IMPORT_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{setting}: importing it took more than {IMPORT_TIMEOUT_S} s") from None
        if not answer.exists():
            said = trial.stderr.decode(errors="replace")[-3000:].strip()
            raise InputError(f"{setting} cannot be used:\n{said or 'the import ' + describe_exit(trial.returncode)}")
        return [Path(name) for name in json.loads(answer.read_text())]
