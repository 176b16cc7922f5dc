"""Writing and submitting one job's script through the site's own Parsl provider."""

import contextlib
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import parsl
from parsl.launchers.base import Launcher
from parsl.providers.cluster_provider import ClusterProvider
from parsl.providers.errors import SubmitException
from parsl.providers.local import local as local_provider_module

from pipeline.errors import InputError, PipelineError
from pipeline.records.job import Job
from pipeline.study.site import Site
from pipeline.sweep.local import Local
from pipeline.sweep.pbs import Pbs
from pipeline.sweep.scheduler import Answer, Scheduler, call
from pipeline.sweep.slurm import Slurm

SCHEDULERS: dict[str, type[Scheduler]] = {kind.name: kind for kind in (Local, Slurm, Pbs)}
SUBMIT_TIMEOUT_S = 180  # sbatch itself retries for two minutes.
_TASKS_PER_NODE = 1
_JOB_ID = re.compile(r"\d+(\.\S+)?")


class Rejected(PipelineError):
    """The scheduler will not take the job. The message has its words."""


class TryLater(Rejected):
    """The scheduler will not take the job now."""


class _FirstNodeLauncher(Launcher):
    """Runs the command once, on the first node: Dragon reaches the others. Parsl's default runs a copy per node."""

    def __call__(self, command: str, tasks_per_node: int, nodes_per_block: int, script_dir: str = "") -> str:
        return command


@contextlib.contextmanager
def _commands_sent_to(run: Callable[..., Answer], owner: Any) -> Iterator[None]:
    """For a moment, have `run` take the shell commands that Parsl would give to `owner.execute_wait`.

    A site file builds a stock provider, and Parsl has no setting for how that runs its commands.
    """
    if not hasattr(owner, "execute_wait"):
        raise PipelineError(f"Parsl {parsl.__version__} is not supported: {owner!r} has no execute_wait")
    stock = owner.execute_wait
    owner.execute_wait = run
    try:
        yield
    finally:
        owner.execute_wait = stock


def _decline(*_: object) -> Answer:
    return Answer(1, "", "")


def build_provider(site: Site) -> Any:
    """The site's provider, made without calling the scheduler. Raises InputError if it would ignore an option."""
    scheduler = SCHEDULERS[site.scheduler]()
    with _commands_sent_to(_decline, ClusterProvider):  # SlurmProvider's constructor would call sacct.
        try:
            provider = site.provider(site)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise InputError(f"site {site.name}: its provider cannot be built: {problem}") from error
    if not isinstance(provider, scheduler.provider):
        wanted = f"scheduler = {site.scheduler!r} needs a {scheduler.provider.__name__}"
        raise InputError(f"site {site.name}: {wanted}, but provider gave a {type(provider).__name__}")
    if site.scheduler != "local":
        _require_options_passed(site, provider)
    provider.launcher = _FirstNodeLauncher()
    scheduler.adapt(provider)
    return provider


def _require_options_passed(site: Site, provider: Any) -> None:
    provider_arguments = {
        "nodes": ["nodes_per_block"],
        "walltime": ["walltime"],
        "account": ["account"],
        "queue": ["partition", "qos"] if site.scheduler == "slurm" else ["queue"],
    }
    for option, arguments in provider_arguments.items():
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
    """Raise InputError if the output folder's path cannot stand in the site's directives."""
    odd = re.search(r"[^\w/.+@=-]", str(out))
    if odd and site.scheduler != "local":
        raise InputError(
            f"--out {str(out)!r}: the path has {odd[0]!r} in it, which cannot stand in a scheduler directive. "
            "On a cluster, give an --out whose full path has only letters, digits and / . _ + @ = -"
        )


def as_in_job(site: Site, command: str, before: str = "") -> Answer:
    """Run a shell command here, after the site's set-up. PBS gives a job none of the submitter's variables."""
    script = "\n".join([before, build_provider(site).worker_init, command])
    if site.scheduler != "pbs":
        return call(["bash", "-c", script])
    kept = [f"{name}={os.environ[name]}" for name in ("HOME", "USER", "LOGNAME") if name in os.environ]
    return call(["env", "-i", *kept, "bash", "-lc", script])


def _command(job: Job) -> str:
    program = [sys.executable, "-Pm", "pipeline.campaign", "--out", str(job.out), "--job", job.name]
    return f'exec {shlex.join(program)} --elapsed-s "$SECONDS"'


def submit(site: Site, scheduler: Scheduler, job: Job) -> str | None:
    """Submit the job and return its id, or None if the answer leaves it open whether the job exists.

    Raises Rejected or TryLater if it certainly does not.
    """
    provider = build_provider(site)
    provider.script_dir = scheduler.script_dir(job)
    if cluster := getattr(provider, "clusters", None):
        job.ticket.cluster = cluster
        job.save()
    # These variables would override the script's directives.
    unset = tuple(f"SBATCH_{key.upper()}" for key in ("account", "partition", "qos") if getattr(provider, key, None))
    answers: list[Answer] = []

    def run(command: str) -> Answer:
        answers.append(call(command, max(provider.cmd_timeout, SUBMIT_TIMEOUT_S), unset))
        return answers[-1]

    try:
        if site.scheduler == "local":
            last_line = provider.submit(_command(job), _TASKS_PER_NODE, job.name)
        else:
            with _commands_sent_to(run, provider):
                last_line = provider.submit(_command(job), _TASKS_PER_NODE, job.name)
    except SubmitException as error:
        words = (error.stderr or error.stdout or str(error)).strip()
        # The command may have succeeded without a readable id, or have been killed or timed out.
        no_refusal = bool(answers) and answers[-1].code <= 0
        if no_refusal or re.search(scheduler.in_doubt, words):
            return None
        if re.search(scheduler.try_later, words):
            raise TryLater(words) from error
        raise Rejected(words) from error
    # For PBS, Parsl takes the last line for the id, even if it is a wrapper's banner. `resources` has every line.
    for line in [*provider.resources, last_line]:
        if line and _JOB_ID.fullmatch(line):
            return str(line)
    return None


def render(site: Site, job: Job) -> tuple[str, str]:
    """The script that `submit` would write, and the command that it would run. This leaves no file."""
    provider = build_provider(site)
    commands = []

    def pretend(command: str, timeout_s: float | None = None) -> Answer:
        commands.append(" ".join(command.split()))
        return Answer(0, "PID:0" if site.scheduler == "local" else "Submitted batch job 0", "")

    # LocalProvider calls a function of its module where the others call a method.
    owner = local_provider_module if site.scheduler == "local" else provider
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        provider.script_dir = scratch
        with _commands_sent_to(pretend, owner):
            provider.submit(_command(job), _TASKS_PER_NODE, job.name)
        (script,) = Path(scratch).iterdir()
        command = f"bash {script}" if site.scheduler == "local" else commands[-1]
        return script.read_text().replace(scratch, str(job.path)), command.replace(scratch, str(job.path))
