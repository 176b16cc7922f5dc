"""The study that `run_sweep` is given: a dict, a file or an output folder, with its overrides."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.api.arguments import as_path, as_texts
from pipeline.driver.stored_study import stored_study
from pipeline.errors import InputError
from pipeline.llm.key import read_key
from pipeline.records.folder import Folder
from pipeline.study.base import IN_PYTHON
from pipeline.study.load import Setting, Study, expand, flatten, overridden, parse_overrides, read_study
from pipeline.study.plain import plain, settings_in
from pipeline.study.sending.secrets import require_no_secret_in
from pipeline.study.sending.send import Sender
from pipeline.study.solver import Solver

_SOURCE = "study"  # What messages call a dict, where they would name a file.


def study_from(given: Any, overrides: Any, scratch: Path) -> tuple[Study, Path | None]:
    """The study, and the output folder that it comes from, if it does. Its functions are stored in `scratch`."""
    settings, sender, home = _settings(overrides), Sender(), None
    path = None
    if given is not None and not isinstance(given, Mapping):
        path = as_path("study", given, "a dict, or the path of a study file or of an output folder")
    if path and path.is_dir():
        home = path
        study = stored_study(Folder(path), [(key, sender.with_references(value, key)) for key, value in settings])
    elif isinstance(given, Mapping):
        table = sender.with_references(overridden(plain(given), settings, _SOURCE))
        require_no_secret_in(flatten(table))
        points = expand(table, _SOURCE)
        study = Study(_name_after(points[0].spec.experiment), Path.cwd(), points)
    else:
        name, path, table = read_study(path)
        points = expand(sender.with_references(overridden(table, settings, path)), path)
        study = Study(name, path.resolve().parent, points)
    return replace(study, functions={**study.functions, **sender.store(scratch, _keys(study))}), home


def _settings(overrides: Any) -> list[Setting]:
    if isinstance(overrides, Mapping):
        settings = list(settings_in(overrides))
        require_no_secret_in(settings)
        return settings
    accepted = 'a dict such as {"campaign.rounds": 5}, or a list of texts such as "campaign.rounds=5"'
    return parse_overrides(as_texts("overrides", () if overrides is None else overrides, accepted))


def _name_after(solver: Solver) -> str:
    """It must stay the same when the study is edited, or the edit would start the sweep anew without a word."""
    if solver.function is None:
        return Path(solver.program).name.strip(".") or _SOURCE
    if solver.function.startswith(IN_PYTHON):
        return solver.function.removeprefix(IN_PYTHON)
    source, name = solver.function.rsplit(":", 1)
    return f"{Path(source).name.removesuffix('.py')}-{name}"


def _keys(study: Study) -> dict[str, str]:
    """The keys that the study names for its language model, by what to call them."""
    keys = {}
    for llm in {
        (each.spec.llm.api_key_env, each.spec.llm.api_key_file): each.spec.llm for each in study.points
    }.values():
        with contextlib.suppress(InputError):  # A key that cannot be read is the business of another check.
            keys[f"the key in {llm.api_key_file or llm.api_key_env}"] = read_key(llm, study.base)
    return keys
