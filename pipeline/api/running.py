"""Running a sweep from Python."""

import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.api.arguments import as_path, as_switch, public
from pipeline.api.results import Results, load_results
from pipeline.errors import InputError, StudyChanged
from pipeline.records.folder import Folder
from pipeline.report import notebook
from pipeline.report.terminal import show_results
from pipeline.study.plain import plain
from pipeline.study.site import Site, load_site


@public(further_keywords=[name for name in Site.model_fields if name != "max_node_hours"])
def run_sweep(
    site: str | os.PathLike[str] | Site,
    study: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    retry_failed: bool = False,
    amend: bool = False,
    max_node_hours: float | None = None,
    **options: Any,
) -> Results:
    """Run or resume a sweep as `python -m pipeline.sweep` does. `options` are site settings, such as `account`.

    `study` is a study file, an output folder to go on with, or a dict with a study's tables, in which a function may
    stand for "file.py:name". Raises InputError if nothing could be started. A campaign that fails is in the results,
    with its reason. After an interrupt, the results so far are written before KeyboardInterrupt is raised.
    """
    from pipeline.api.studies import study_from  # Loading results needs none of what these import.
    from pipeline.sweep import workflow

    chosen = _site(site, options | {"max_node_hours": max_node_hours})
    retry_failed, amend = as_switch("retry_failed", retry_failed), as_switch("amend", amend)
    out = None if out is None else as_path("out", out, "the path of a folder")
    show = notebook.show_outcome if notebook.is_in_kernel() else show_results
    signals: list[int] = []
    with tempfile.TemporaryDirectory(prefix="pipeline-functions-") as scratch:
        loaded, home = study_from(study, overrides, Path(scratch))
        folder = Folder.for_study(loaded.name, out or home)
        try:
            workflow.run_sweep(chosen, loaded, folder, signals, retry_failed=retry_failed, show=show, amend=amend)
        except StudyChanged as refusal:
            is_named_by_us = isinstance(study, Mapping) and out is None
            why_here = " Without out=, all studies whose solvers have the same name share that folder."
            raise InputError(f"{refusal}{why_here if is_named_by_us else ''}") from None
    if signals:
        signal.raise_signal(signals[0])  # It was held back until the jobs were seen to.
    return load_results(folder.path)


def _site(site: Any, options: dict[str, Any]) -> Site:
    if not isinstance(site, Site):
        accepted = 'a shipped site such as "local", the path of a site file, or a Site. The study comes second'
        site = load_site(str(as_path("site", site, accepted)))
    # These two hold objects of their own kind.
    values = {name: value if name in ("provider", "queues") else plain(value, name) for name, value in options.items()}
    chosen: Site = site.with_options(**values)
    return chosen
