"""`check --submit`: one short job of the study's shape, in which `probe.sh` stands in for the solver.

It is an ordinary sweep, so it takes every step that the real one will.
"""

import itertools
import math
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from pipeline.driver.launch import START_TIMEOUT_PER_NODE_S, START_TIMEOUT_S
from pipeline.driver.preflight import listed_files
from pipeline.experiment.command import TEMPLATE
from pipeline.llm.needs import service_for
from pipeline.records.folder import Folder
from pipeline.study.load import Study, SweepPoint
from pipeline.study.model import CampaignSpec
from pipeline.study.site import Site, as_walltime, seconds
from pipeline.study.solver import Solver
from pipeline.sweep.cancel import cancel
from pipeline.sweep.workflow import ledger_of, run_sweep

PROBE_TIMEOUT_S = 120
MAX_SHAPES = 8  # Of the different kinds of run in a sweep.
_PROBE = Path(__file__).with_name("probe.sh")
_IMPORT = (
    "import sys; from pathlib import Path; from pipeline.study.usercode import load_from; "
    "_, reference, base, stored = sys.argv; load_from(reference, Path(base), Path(stored) if stored else None)"
)


def run_trial(site: Site, study: Study, out: Path) -> Folder:
    """Submit the job, wait for its end, and give its folder. An interruption cancels it."""
    homes = (out / "checks" / str(number) for number in itertools.count(1))
    folder = Folder(next(home for home in homes if not home.exists()))
    signals: list[int] = []
    run_sweep(_for_one_short_job(site, study), probe_study(site, study), folder, signals, show=lambda _: None)
    if signals:
        cancel(folder)
        raise KeyboardInterrupt
    return folder


def _for_one_short_job(site: Site, study: Study) -> Site:
    options: dict[str, Any] = {"campaigns_per_job": "all", "max_continuations": 0}
    if site.scheduler != "local":
        waits = [point.spec.llm.load_timeout_s for point in study.points if point.spec.uses_llm]
        # The job ends as soon as it has its answers. But only one that outlasts Dragon's start can say why that hangs.
        start_s = START_TIMEOUT_S + START_TIMEOUT_PER_NODE_S * site.nodes
        wanted_s = max(start_s + PROBE_TIMEOUT_S + max(waits, default=0), seconds(site.min_walltime))
        options["walltime"] = min(as_walltime(60 * math.ceil(wanted_s / 60)), site.walltime, key=seconds)
    return site.with_options(account=site.account, **options)


def probe_study(site: Site, study: Study) -> Study:
    """A campaign for each kind of run that the study has, with enough runs to reach every node."""
    tables = {}
    kinds = {repr((point.spec.experiment, point.spec.uses_llm, point.spec.llm)): point.spec for point in study.points}
    for kind in kinds.values():  # A sweep may have thousands of campaigns, most with the same files to list.
        table = _probe_table(kind, study)
        tables[repr(table)] = table
    points: list[SweepPoint] = []
    for seed, table in enumerate(itertools.islice(tables.values(), MAX_SHAPES)):
        runs = min(site.nodes, ledger_of(site).capacity(table["experiment"]))
        table["campaign"] |= {"candidates": runs, "seed": seed}
        spec = CampaignSpec.model_validate(table)
        if _shares_the_model(spec, points):
            points.append(SweepPoint({"campaign.seed": seed}, spec))
    return Study("check", study.base, points)


def _shares_the_model(spec: CampaignSpec, points: list[SweepPoint]) -> bool:
    """One job serves one model."""
    own, served = service_for([spec]), service_for(point.spec for point in points)
    return not (own and served) or own.service == served.service


def _probe_table(spec: CampaignSpec, study: Study) -> dict[str, Any]:
    solver, base = spec.experiment, study.base
    code = _code_to_import(solver, base)
    stored = str(study.functions[code].path) if code and code in study.functions else ""
    program, program_files = _program(solver, base)
    probe = Solver(
        **solver.model_dump(include={"cores", "ranks", "launcher", "gpus", "bind_gpus"}),
        setup=[shlex.join([sys.executable, "-Pc", _IMPORT, code, str(base), stored])] if code else [],
        files=[*(solver.files if code else []), *program_files, str(_PROBE)],  # An import may read the files.
        command=shlex.join(["bash", _PROBE.name, program]) + " {probe}",  # Or it would be unused.
        patterns=[r"^score (?P<score>\S+)"],
        timeout_s=PROBE_TIMEOUT_S,
        keep_runs="best",
    )
    campaign = {"planner": "llm" if spec.uses_llm else "random", "rounds": 1}
    table = {"experiment": probe, "parameters": {"probe": {"low": 0, "high": 1}}, "campaign": campaign}
    if spec.uses_llm:
        waits_for_loading = {"start_timeout_s": spec.llm.load_timeout_s}
        table["llm"] = spec.llm.model_copy(update={"judge": "off", "grey_zone": None, **waits_for_loading})
    return table


def _code_to_import(solver: Solver, base: Path) -> str | None:
    """Without `preload`, an import may read what only a real run has: a filled template, or what a command wrote."""
    has_templates = any(name.endswith(TEMPLATE) for name in listed_files(solver, base)[0])
    needs_a_run = not solver.preload and (solver.commands or has_templates)
    return None if needs_a_run else solver.function or solver.score


def _program(solver: Solver, base: Path) -> tuple[str, list[str]]:
    """Where the probe is to look for the solver, and the `files` that it needs there, such as libraries beside it.

    Nothing if only a real run could tell, or if the solver is a function.
    """
    program, name = solver.program, os.path.normpath(solver.program)
    if "{" in program:
        return "", []
    if "/" not in program or program.startswith("/"):
        return program, []
    if {name, name + TEMPLATE} & listed_files(solver, base)[0].keys():
        return program, solver.files
    if not (base / name).is_file():
        return "", []
    # `files` keeps only base names, so a program in a folder is tried where it is.
    return (str(base / name), []) if "/" in name else (program, [*solver.files, name])
