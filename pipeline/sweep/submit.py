"""Writing and submitting one job's script through the site's own Parsl provider."""

import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from parsl.launchers.base import Launcher
from parsl.providers.cluster_provider import ClusterProvider
from parsl.providers.errors import SubmitException

from pipeline.errors import InputError, PipelineError
from pipeline.records.job import Job
from pipeline.study.site import Site
from pipeline.sweep.local import Local
from pipeline.sweep.pbs import Pbs
from pipeline.sweep.scheduler import Scheduler, call
from pipeline.sweep.slurm import Slurm

SCHEDULERS: dict[str, type[Scheduler]] = {kind.name: kind for kind in (Local, Slurm, Pbs)}
SUBMIT_TIMEOUT_S = 180  # sbatch itself retries for two minutes.


class Rejected(PipelineError):
    """The scheduler will not take the job. The message has its words."""


class TryLater(Rejected):
    """The scheduler will not take the job now."""


class _Once(Launcher):
    """Runs the command once, on the first node: Dragon reaches the others. Parsl's default runs a copy per node."""

    def __call__(self, command: str, tasks_per_node: int, nodes_per_block: int, script_dir: str = "") -> str:
        return command


def build_provider(site: Site) -> Any:
    """The site's provider, made without calling the scheduler. Raises InputError if it would ignore an option."""
    scheduler = SCHEDULERS[site.scheduler]()
    try:
        with mock.patch.object(ClusterProvider, "execute_wait", lambda *_: (1, "", "")):  # SlurmProvider calls sacct.
            provider = site.provider(site)
    except Exception as error:
        raise InputError(f"site {site.name}: its provider cannot be built: {type(error).__name__}: {error}") from None
    if not isinstance(provider, scheduler.provider):
        wanted = f"scheduler = {site.scheduler!r} needs a {scheduler.provider.__name__}"
        raise InputError(f"site {site.name}: {wanted}, but provider gave a {type(provider).__name__}")
    if site.scheduler != "local":
        _require_options_passed(site, provider)
    provider.launcher = _Once()
    scheduler.adapt(provider)
    return provider


def _require_options_passed(site: Site, provider: Any) -> None:
    for option, arguments in {
        "nodes": ["nodes_per_block"],
        "walltime": ["walltime"],
        "account": ["account"],
        "queue": ["partition", "qos"] if site.scheduler == "slurm" else ["queue"],
    }.items():
        value = getattr(site, option)
        if value is not None and value not in [getattr(provider, argument) for argument in arguments]:
            raise InputError(
                f"site {site.name}: the provider ignores {option} = {value}; give it {arguments[0]}=site.{option}"
            )
    for line in provider.scheduler_options.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            raise InputError(
                f"site {site.name}: scheduler_options has the command {line!r}, which would switch off the directives "
                "after it; move it to worker_init"
            )


def require_plain_path(site: Site, out: Path) -> None:
    if site.scheduler != "local" and (odd := re.search(r"[^\w/.+@=-]", str(out))):
        raise InputError(
            f"--out {str(out)!r}: the path has {odd[0]!r} in it, which cannot stand in a scheduler directive. "
            "On a cluster, give an --out whose full path has only letters, digits and / . _ + @ = -"
        )


def as_in_job(site: Site, command: str, before: str = "") -> tuple[int, str, str]:
    """Run a shell command here, after the site's set-up. PBS gives a job none of the submitter's variables."""
    script = "\n".join([before, build_provider(site).worker_init, command])
    kept = [f"{name}={os.environ[name]}" for name in ("HOME", "USER", "LOGNAME") if name in os.environ]
    return call(["env", "-i", *kept, "bash", "-lc", script] if site.scheduler == "pbs" else ["bash", "-c", script])


def _command(job: Job) -> str:
    program = [sys.executable, "-Pm", "pipeline.campaign", "--out", str(job.out), "--job", job.name]
    return f'exec {shlex.join(program)} --elapsed-s "$SECONDS"'


def submit(site: Site, scheduler: Scheduler, job: Job) -> str | None:
    """Submit the job and return its id, or None if the answer leaves it open whether the job exists."""
    provider = build_provider(site)
    provider.script_dir = scheduler.script_dir(job)
    if cluster := getattr(provider, "clusters", None):
        job.ticket.cluster = cluster
        job.save()
    answers = []

    def execute(command: str) -> tuple[int, str, str]:
        chosen = tuple(
            f"SBATCH_{key.upper()}" for key in ("account", "partition", "qos") if getattr(provider, key, None)
        )
        answers.append(call(command, max(provider.cmd_timeout, SUBMIT_TIMEOUT_S), chosen))
        return answers[-1]

    provider.execute_wait = execute
    try:
        job_id = provider.submit(_command(job), 1, job.name)
    except SubmitException as error:
        words = (error.stderr or error.stdout or str(error)).strip()
        if (answers and answers[-1][0] <= 0) or re.search(scheduler.in_doubt, words):
            return None
        raise (TryLater if re.search(scheduler.try_later, words) else Rejected)(words) from None
    # For PBS, Parsl takes the last line for the id, even if it is a wrapper's banner.
    return next((text for text in [*provider.resources, job_id] if re.fullmatch(r"\d+(\.\S+)?", text or "")), None)


def render(site: Site, job: Job) -> tuple[str, str]:
    """The script that `submit` would write, and the command that it would run. This leaves no file."""
    provider = build_provider(site)
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        provider.script_dir = scratch
        provider.execute_wait = execute = mock.Mock(return_value=(0, "Submitted batch job 0", ""))
        with mock.patch("parsl.providers.local.local.execute_wait", return_value=(0, "PID:0", "")):
            provider.submit(_command(job), 1, job.name)
        (script,) = Path(scratch).iterdir()
        command = " ".join(execute.call_args[0][0].split()) if execute.called else f"bash {script}"
        return script.read_text().replace(scratch, str(job.path)), command.replace(scratch, str(job.path))
