"""Writing and submitting one job's script through the site's own Parsl provider."""

import contextlib
import functools
import logging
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

from pipeline.driver.checks import expected_machines, gpu_setting, require_fit
from pipeline.errors import InputError, PipelineError
from pipeline.options import option
from pipeline.records.job import Job, Shape
from pipeline.study.base import shown
from pipeline.study.load import Study
from pipeline.study.site import Site
from pipeline.sweep.local import Local
from pipeline.sweep.offer import Offer
from pipeline.sweep.pbs import Pbs
from pipeline.sweep.request import REQUESTS, Request
from pipeline.sweep.scheduler import Answer, Scheduler, call
from pipeline.sweep.slurm import Slurm

logger = logging.getLogger(__name__)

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


def build_provider(site: Site, asking: Scheduler | None = None) -> Any:
    """The site's provider, asking for whole nodes. Raises InputError if it would ignore an option.

    No scheduler is called, unless `asking` is given. That is then asked what its nodes offer, which may raise TryLater.
    """
    provider = _site_provider(site)
    if site.scheduler != "local":
        request = REQUESTS[site.scheduler](site, provider)
        request.complete(_offer(request, asking))
    provider.launcher = _FirstNodeLauncher()
    SCHEDULERS[site.scheduler]().adapt(provider)
    return provider


def _site_provider(site: Site) -> Any:
    """The provider as the site file builds it."""
    scheduler = SCHEDULERS[site.scheduler]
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
    return provider


def _offer(request: Request, asking: Scheduler | None) -> Offer:
    return request.offer(functools.partial(_ask_once, asking)) if asking else Offer()


@functools.cache
def _ask_once(scheduler: Scheduler, command: tuple[str, ...]) -> Answer:
    """A driver has one `scheduler`, and the answer about the nodes serves for all of its jobs."""
    answer = call(list(command))
    if answer.code != 0:
        if re.search(f"{scheduler.try_later}|timed out", answer.stderr):
            raise TryLater(answer.stderr.strip())
        logger.warning(
            "%s failed, so jobs ask for CPUs, memory and GPUs just as --dry-run shows: %s",
            command[0],
            answer.stderr.strip(),
        )
    return answer


def _require_options_passed(site: Site, provider: Any) -> None:
    provider_arguments = {
        "nodes": ["nodes_per_block"],
        "walltime": ["walltime"],
        "account": ["account"],
        "queue": ["partition", "qos"] if site.scheduler == "slurm" else ["queue"],
    }
    for setting, arguments in provider_arguments.items():
        value = getattr(site, setting)
        if value is not None and value not in [getattr(provider, argument) for argument in arguments]:
            raise InputError(
                f"site {site.name}: the provider ignores {setting} = {value}; give it {arguments[0]}=site.{setting}"
            )
    for line in provider.scheduler_options.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            raise InputError(
                f"site {site.name}: scheduler_options has the command {line!r}, which would switch off the directives "
                "after it; move it to worker_init"
            )


def require_gpus(site: Site, study: Study, asking: Scheduler | None = None) -> None:
    """Raise InputError if the study needs GPUs that the site's jobs would not get. `asking` tells what a queue has."""
    setting = gpu_setting(study)
    if not setting or site.scheduler == "local" or not site.ask_for_gpus:
        return
    request = REQUESTS[site.scheduler](site, _site_provider(site))
    if site.gpus_per_node == 0 or not (site.gpus_per_node or request.names_gpus):
        raise InputError(
            f"{setting} needs GPUs, but the jobs of site {site.name} ask for none. Give --gpus-per-node N, "
            "with a --queue whose nodes have GPUs, or set gpus_per_node in the site file"
        )
    if request.names_gpus:
        gpus = request.gpus_per_node
        why = f"its provider asks for {gpus}. To get more, take that request out of the site file"
    else:
        offer = Offer()
        with contextlib.suppress(TryLater):  # The submission will wait for the scheduler.
            offer = _offer(request, asking)
        gpus = request.gpus_to_add(offer) if offer.counts_gpus else None
        why = f"the nodes of its queue have at most {gpus}. To get more, give another --queue"
    if gpus is None or (site.gpus_per_node and site.gpus_per_node <= gpus):
        return
    shortfall = f"site {site.name}: gpus_per_node = {shown(site.gpus_per_node)}, but {why}"
    shape = Shape(nodes=site.nodes, cores_per_node=site.cores_per_node, gpus_per_node=gpus)
    try:
        require_fit(study, expected_machines(shape, is_this_node=False), per_job=1)
    except InputError as error:
        raise InputError(f"{error}\n{shortfall}") from None
    if site.gpus_per_node and asking:
        logger.warning("%s", shortfall)


def require_plain_path(site: Site, out: Path) -> None:
    """Raise InputError if the output folder's path cannot stand in the site's directives."""
    odd = re.search(r"[^\w/.+@=-]", str(out))
    if odd and site.scheduler != "local":
        raise InputError(
            f"{option('--out')} {str(out)!r}: the path has {odd[0]!r} in it, which cannot stand in a scheduler "
            f"directive. On a cluster, give an {option('--out')} whose full path has only letters, digits and "
            "/ . _ + @ = -"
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
    provider = build_provider(site.with_walltime(job.ticket.shape.walltime_s), asking=scheduler)
    provider.script_dir = scheduler.script_dir(job)
    if cluster := getattr(provider, "clusters", None):
        job.ticket.cluster = cluster
        job.save()
    # These variables would override the script's directives.
    unset = tuple(f"SBATCH_{key.upper()}" for key in ("account", "partition", "qos") if getattr(provider, key, None))
    if site.gpus_per_node and site.ask_for_gpus:
        unset += ("SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE")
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
        raise Rejected(words + _advice(words)) from error
    # For PBS, Parsl takes the last line for the id, even if it is a wrapper's banner. `resources` has every line.
    for line in [*provider.resources, last_line]:
        if line and _JOB_ID.fullmatch(line):
            return str(line)
    return None


def _advice(refusal: str) -> str:
    """The user did not write the requests that `build_provider` adds, and so would not know where to change them."""
    if not re.search(r"mem(ory)?\b|gres|gpu|ncpus|resource limits", refusal, re.IGNORECASE):
        return ""
    return (
        "\nJobs ask for whole nodes, and for gpus_per_node GPUs. If this cluster does not allow that, give the site's "
        "provider requests of its own, or set ask_for_memory=False or ask_for_gpus=False in the site file"
    )


def render(site: Site, job: Job, asking: Scheduler | None = None) -> tuple[str, str]:
    """The script that `submit` would write, and the command that it would run. This leaves no file.

    Without `asking`, the script lacks what only the scheduler can tell, such as the memory of a node under PBS.
    """
    provider = build_provider(site, asking)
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
