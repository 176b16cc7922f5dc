"""Trying a study's files before anything is submitted."""

import functools
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pipeline.driver.constraints import doubtful_names, require_room
from pipeline.driver.prior import EarlierResults, require_other_folder
from pipeline.driver.templates import SCRIPTS, Templates
from pipeline.errors import InputError
from pipeline.experiment.command import TEMPLATE
from pipeline.experiment.pool import IMPORT_TIMEOUT_S, THREAD_VARIABLES, linked
from pipeline.experiment.tree import describe_exit
from pipeline.options import option
from pipeline.records.campaign import FunctionCopy, Sources
from pipeline.records.files import digest
from pipeline.study.base import IN_PYTHON
from pipeline.study.load import Study
from pipeline.study.model import CampaignSpec
from pipeline.study.placeholders import PLACEHOLDER, fill
from pipeline.study.solver import Solver, unquoted
from pipeline.study.stored_function import Functions

logger = logging.getLogger(__name__)

MAX_FILES = 10_000
MAX_SHEBANG_BYTES = 200
MAX_ERROR_CHARACTERS = 3000
# These may differ between a login node and a compute node, and change with the system's updates.
_SYSTEM = ("/usr/bin/", "/bin/", "/usr/lib", "/usr/sbin/")
# What a rank's shell may do before its solver without doing work twice.
_SHELL_SETTINGS = ("cd", "source", ".", "export", "module", "ulimit", "set", "unset", "umask")


def inspect(study: Study) -> list[Sources]:
    """For each campaign, the user's files that it depends on. Raises InputError if one is unusable."""
    # A sweep may have thousands of campaigns, most with the same files.
    hashed = functools.cache(_digest)
    imported = functools.cache(_imported)
    inspected: dict[str, tuple[Sources, Templates]] = {}
    earlier = EarlierResults(study.base)
    all_sources = []
    warnings: list[str] = []
    for point in study.points:
        spec = point.spec
        solver = spec.experiment
        require_room(spec)
        paths = _command_paths(spec)
        key = repr((solver, paths, spec.user_code))
        if key not in inspected:
            copied, empty = listed_files(solver, study.base)
            checked = _check_commands(solver, paths, copied, study.base)
            copied = dict(sorted(copied.items()))
            functions = _stored_functions(spec, study)
            for setting, (reference, arguments) in spec.user_code.items():
                stored = functions[reference].path if reference in functions else None
                files = tuple(copied.items())
                checked += imported(setting, reference, stored, arguments, solver.preload, study.base, files)
            sources = _sources(checked, copied, empty, functions, study.base, hashed)
            inspected[key] = sources, Templates(solver, copied)
            warnings += _work_per_rank(solver)
        sources, templates = inspected[key]
        if spec.campaign.prior:
            name, content = earlier.frozen(spec)
            sources = sources.model_copy(update={"prior": name, "made": {name: content}})
        all_sources.append(sources)
        warnings += doubtful_names(spec, (study.base / name for name in sources.checked))
        warnings += templates.check(spec.parameters)
    for warning in dict.fromkeys([*warnings, *earlier.warnings]):
        logger.warning("%s", warning)
    return all_sources


def _stored_functions(spec: CampaignSpec, study: Study) -> Functions:
    """Those of the study's functions that this campaign uses."""
    functions = {}
    for setting, (reference, _) in spec.user_code.items():
        if reference in study.functions:
            functions[reference] = study.functions[reference]
            if not (path := functions[reference].path).is_file():
                raise InputError(f"{setting} = {reference!r}: {path} is missing. Run its cell again to store it anew")
        elif reference.startswith(IN_PYTHON):
            raise InputError(f'{setting} = {reference!r}: expected "file.py:name", or in Python the function itself')
    return functions


def input_sizes(study: Study, out: Path) -> list[dict[Path, int]]:
    """For each campaign, the bytes of each file that a run gets. Raises InputError if `out` is among them."""
    measured: dict[str, dict[Path, int]] = {}
    all_sizes = []
    for point in study.points:
        require_other_folder(point.spec, study.base, out)
        solver, paths = point.spec.experiment, _command_paths(point.spec)
        key = repr((solver, paths))
        if key not in measured:
            copied, _ = listed_files(solver, study.base, out)
            _check_commands(solver, paths, copied, study.base)
            measured[key] = {path: _size(path) for path in copied.values()}
        all_sizes.append(measured[key])
    return all_sizes


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _command_paths(spec: CampaignSpec) -> list[list[str]]:
    fixed = {name: parameter.value for name, parameter in spec.parameters.items() if parameter.fixed}
    return [_paths_in(command, fixed) for command in spec.experiment.commands]


def _paths_in(command: str, fixed: dict[str, Any]) -> list[str]:
    """The program, and the scripts among its arguments."""
    words = shlex.split(command)
    try:
        words = [fill(word, fixed) for word in words]
    except ValueError as error:
        logger.debug("%r has a bad format code, which Templates.check will explain: %s", command, error)
    program, *arguments = words
    return [program, *(word for word in arguments if word.endswith(SCRIPTS))]


def _digest(path: Path) -> str:
    try:
        return digest(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _sources(
    checked: list[Path],
    copied: dict[str, Path],
    empty: list[str],
    functions: Functions,
    base: Path,
    hashed: Callable[[Path], str],
) -> Sources:
    stored_names = {}
    for path in copied.values():
        # Equal content may be a program in one place and data in another.
        suffix = "x" if os.access(path, os.X_OK) else ""
        stored_names[path] = hashed(path) + suffix
    origins = {stored_name: path for path, stored_name in stored_names.items()}
    return Sources(
        checked={os.path.relpath(path, base): hashed(path) for path in checked},
        copied={name: stored_names[path] for name, path in copied.items()},
        empty_folders=empty,
        functions={name: FunctionCopy(file=each.path.name, parts=each.parts) for name, each in functions.items()},
        origins=origins | {each.path.name: each.path for each in functions.values()},
    )


def listed_files(solver: Solver, base: Path, out: Path | None = None) -> tuple[dict[str, Path], list[str]]:
    """What is copied into each run's folder, by its name there, and the empty folders among it."""
    copied: dict[str, Path] = {}
    empty = []
    for entry in solver.files:
        top = Path(os.path.abspath(base / Path(entry).expanduser()))
        if not top.exists():
            raise InputError(f"experiment.files: there is no {top} (paths are relative to the study file)")
        if base.is_relative_to(top.resolve()):
            raise InputError(f"experiment.files: {entry!r} holds the study and its results; name the files themselves")
        for path in _leaves(top, out):
            name = str(path.relative_to(top.parent))
            if path.is_dir():
                empty.append(name)
            elif name in copied and copied[name] != path:
                raise InputError(f"experiment.files: two files would both be copied as {name}")
            else:
                copied[name] = path
            if len(copied) + len(empty) > MAX_FILES:
                raise InputError(f"experiment.files: more than the limit of {MAX_FILES:,} files; use absolute paths")
    return copied, sorted(empty)


def _leaves(top: Path, out: Path | None) -> Iterator[Path]:
    """The files and the empty folders from `top` down. None may lead to `out`, even before that is made."""
    _require_apart(top, out)
    if not top.is_dir():
        yield top
    for home, folders, names in os.walk(top, followlinks=True):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in [*folders, *names]:
            if Path(home, name).is_symlink():
                _require_apart(Path(home, name), out)
        if not names and not folders:
            yield Path(home)
        for name in names:
            yield Path(home, name)


def _require_apart(listed: Path, out: Path | None) -> None:
    if out and out.is_relative_to(os.path.realpath(listed)):
        raise InputError(
            f"the output folder {out} is inside {listed}, which experiment.files copies for every run. "
            f"Give an {option('--out')} outside it"
        )


def _check_commands(solver: Solver, paths: list[list[str]], copied: dict[str, Path], base: Path) -> list[Path]:
    """Add what the commands need to `copied`, and give the programs and scripts that they use where they are."""
    checked = []
    for index, command in enumerate(solver.commands):
        setting = "setup" if index < len(solver.setup) else "command"
        _require_plain_spaces(setting, command)
        program = paths[index][0]
        if "/" in program:
            source = _take_along(setting, program, copied, base, may_be_made=index > 0)
            if source:
                _require_executable(setting, source)
        checked += _programs(paths[index])
    if solver.stdin:
        _take_along("stdin", solver.stdin, copied, base, may_be_made=bool(solver.setup))
    return checked


def _take_along(setting: str, word: str, copied: dict[str, Path], base: Path, may_be_made: bool) -> Path | None:
    """The source of a file that a run expects in its folder, unless only the run can tell or make it."""
    if os.path.isabs(word) or PLACEHOLDER.search(word):
        return None
    name = os.path.normpath(word)
    if source := copied.get(name + TEMPLATE) or copied.get(name):
        return source
    if not name.startswith("..") and (base / name).is_file():
        copied[name] = base / name
        return copied[name]
    if not may_be_made:
        raise InputError(f"experiment.{setting}: {word} will not be in the run's folder; add it to files")
    return None


def _work_per_rank(solver: Solver) -> Iterator[str]:
    """A warning if the ranks are shells that do more than start the solver."""
    script = re.fullmatch(r"\S*sh -\w*c (.*)", " ".join(shlex.split(solver.command or "")), re.DOTALL)
    if not script or (solver.ranks or 1) == 1:
        return
    commands = [part.split() for part in re.split(r"&&|;|\n", unquoted(script[1])) if part.strip()]
    before_solver = [words[0] for words in commands[:-1]]
    work = [program for program in before_solver if program not in _SHELL_SETTINGS and "=" not in program]
    if work:
        problem = f"experiment.command: each of the {solver.ranks} ranks will run {work[0]}"
        yield f"{problem}. To run it once, move it to experiment.setup"


def _require_plain_spaces(setting: str, command: str) -> None:
    """Those pasted from a document look the same, but do not separate arguments."""
    if odd := re.search(r"[^\S\x00-\x9f]", unquoted(command)):
        problem = f"experiment.{setting} = {command!r} has a {unicodedata.name(odd[0])}"
        raise InputError(f"{problem}. Type a plain space instead, or quote the argument if it is meant")


def _require_executable(setting: str, path: Path) -> None:
    if not os.access(path, os.X_OK):
        raise InputError(f"experiment.{setting}: {path} is not executable; run chmod +x on it")
    with path.open("rb") as file:
        first_line = file.readline(MAX_SHEBANG_BYTES)
    if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
        raise InputError(f"experiment.{setting}: {path} has Windows line endings, so it cannot start; run dos2unix")


def _programs(paths: list[str]) -> list[Path]:
    """The program and scripts that a command uses where they are."""
    program, *scripts = paths
    if "/" not in program:
        program = shutil.which(program) or program
    files = [Path(word).resolve() for word in [program, *scripts] if os.path.isabs(word) and os.path.isfile(word)]
    return [path for path in files if _is_the_users(path)]


def _is_the_users(program: Path) -> bool:
    """Whether it is not the system's, our own Python, or a shim such as pyenv's."""
    if str(program).startswith(_SYSTEM) or "shims" in program.parts:
        return False
    return program != Path(sys.executable).resolve()


def _imported(
    setting: str,
    reference: str,
    stored: Path | None,
    arguments: str,
    may_import: bool,
    base: Path,
    copied: tuple[tuple[str, Path], ...],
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
        program = [sys.executable, "-Pm", "pipeline.driver.import_check"]
        try:
            trial = subprocess.run(
                [*program, reference, stored or "", arguments, base, answer],
                cwd=linked(copied, Path(scratch)),
                env={**os.environ, **dict.fromkeys(THREAD_VARIABLES, "1")},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=IMPORT_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{setting}: importing it took more than {IMPORT_TIMEOUT_S} s") from None
        if not answer.exists():
            problem = trial.stderr.decode(errors="replace")[-MAX_ERROR_CHARACTERS:].strip()
            if not problem:
                problem = f"the import {describe_exit(trial.returncode)}"
            raise InputError(f"{setting} cannot be used:\n{problem}")
        return [Path(name) for name in json.loads(answer.read_text())]
