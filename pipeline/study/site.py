"""Site files: what a machine is like, and how to build the Parsl provider that submits to it."""

import math
import os
import re
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator

from pipeline.errors import InputError
from pipeline.options import option_with
from pipeline.study.base import Count, Model, Positive, Whole, explain, unknown, validate
from pipeline.study.load import SHIPPED
from pipeline.study.solver import MPIRUN, Launcher

# Each is beyond any machine, so a larger number is a slip. The checks keep something for each node and each GPU.
MAX_NODES = 20_000
MAX_CORES_PER_NODE = 10_000
MAX_GPUS_PER_NODE = 256
MAX_COUNT = 1_000_000_000  # Of jobs, campaigns or launches. A site may write a large number for "no limit".


def seconds(walltime: str) -> int:
    hours, minutes, rest = map(int, walltime.split(":"))
    return 3600 * hours + 60 * minutes + rest


def as_walltime(total_s: int) -> str:
    minutes, rest = divmod(total_s, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def _walltime(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,4}:[0-5][0-9]:[0-5][0-9]", text) or not seconds(text):
        raise ValueError("expected HH:MM:SS, such as 01:30:00")
    return text


def _word(text: str) -> str:
    # Parsl puts these into directives and shell commands as they are.
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.,@:/+-]*", text):
        raise ValueError("expected only letters, digits and _ . , @ : / + -, starting with a letter or digit")
    return text


Walltime = Annotated[str, AfterValidator(_walltime)]
Word = Annotated[str, AfterValidator(_word)]
Amount = Annotated[Count, Field(le=MAX_COUNT)]


class Limit(Model):
    """A shape of job that a queue takes, and how many of one user's jobs it will hold."""

    nodes: tuple[Count, Count]
    walltime: Walltime
    jobs: Count | None = None

    def __str__(self) -> str:
        return f"{self.nodes[0]} to {self.nodes[1]} nodes for up to {self.walltime}"


class Site(Model):
    """A machine. `provider` is called with the site, options applied, and returns a stock Parsl provider."""

    name: str
    scheduler: Literal["local", "slurm", "pbs"]
    provider: Callable[[Any], Any]
    cores_per_node: Annotated[Count, Field(le=MAX_CORES_PER_NODE)] | None = None
    gpus_per_node: Annotated[Whole, Field(le=MAX_GPUS_PER_NODE)] | None = None
    ask_for_gpus: bool = True
    ask_for_memory: bool = True
    gpu_vendor: Literal["NVIDIA", "AMD", "Intel"] | None = None
    account: Word | None = None
    needs_account: bool = False
    queue: Word | None = None
    queues: dict[str, list[Limit]] = {}
    nodes: Annotated[Count, Field(le=MAX_NODES)] = 1
    walltime: Walltime = "01:00:00"
    min_walltime: Walltime = "00:00:30"
    campaigns_per_job: Amount | Literal["all"] = 1
    max_jobs: Amount = 20
    max_continuations: Annotated[Whole, Field(le=MAX_COUNT)] = 10
    max_node_hours: Annotated[Positive, Field(le=MAX_COUNT)] | None = None
    poll_s: Positive = 30.0
    mpi_launcher: Launcher = MPIRUN
    max_launches: Amount | None = None
    max_launches_per_node: Amount | None = None
    dragon_options: list[str] = []
    _origin: tuple[str, dict[str, Any]] | None = None

    @property
    def origin(self) -> tuple[str, dict[str, Any]] | None:
        """The name or file that it was loaded from, and the settings that it had then."""
        return self._origin

    @field_validator("walltime")
    @classmethod
    def _whole_minutes(cls, walltime: str, info: ValidationInfo) -> str:
        """Parsl drops the seconds for Slurm, which reads 0 minutes as no limit. Round up, as Slurm would."""
        if info.data.get("scheduler") != "slurm":
            return walltime
        return as_walltime(60 * math.ceil(seconds(walltime) / 60))

    @property
    def walltime_step_s(self) -> int:
        """Every walltime is a multiple of this."""
        return 60 if self.scheduler == "slurm" else 1

    @property
    def shortest_walltime_s(self) -> int:
        return self.walltime_step_s * math.ceil(seconds(self.min_walltime) / self.walltime_step_s)

    def with_walltime(self, walltime_s: int | None) -> "Site":
        """The site as one job sees it, whose walltime `max_node_hours` may have shortened."""
        return self if walltime_s is None else self.model_copy(update={"walltime": as_walltime(walltime_s)})

    def with_options(self, **options: Any) -> "Site":
        """The site with the command line's options, and `PIPELINE_ACCOUNT`, in place of its own."""
        options["account"] = options.get("account") or os.environ.get("PIPELINE_ACCOUNT") or None
        given = {key: value for key, value in options.items() if value is not None}
        if self.scheduler == "local" and given.get("nodes", 1) != 1:
            raise InputError(f"site {self.name}: nodes = {given['nodes']}: a site without a scheduler has 1 node")
        if self.scheduler == "local" and "walltime" in given:
            raise InputError(f"site {self.name}: walltime = {given['walltime']}: a site without a scheduler has none")
        site = validate(Site, dict(self) | given, f"site {self.name}")
        site._origin = self._origin
        return site

    def require_account(self) -> None:
        if self.needs_account and not self.account:
            advice = f"give {option_with('--account', 'PROJECT')}, or set PIPELINE_ACCOUNT"
            raise InputError(f"site {self.name} needs an account: {advice}")

    def jobs_in_flight(self) -> int:
        """How many jobs may be in the queue at once. Raises InputError for a shape that the queue will not take."""
        if seconds(self.walltime) < seconds(self.min_walltime):
            raise InputError(f"site {self.name}: walltime = {self.walltime}: the least is {self.min_walltime}")
        if not self.queues:
            return self.max_jobs
        if self.queue not in self.queues:
            known = unknown("queue", self.queue or "", self.queues)
            raise InputError(f"site {self.name}: {known}. For another, add it to `queues` in the site file.")
        fitting = {
            queue: limit
            for queue, limits in self.queues.items()
            for limit in limits
            if limit.nodes[0] <= self.nodes <= limit.nodes[1] and seconds(self.walltime) <= seconds(limit.walltime)
        }
        if self.queue not in fitting:
            raise InputError(
                f"site {self.name}: nodes = {self.nodes} with walltime = {self.walltime} does not fit queue "
                f"{self.queue}, which takes {', or '.join(map(str, self.queues[self.queue]))}. "
                f"Queues that would take it: {', '.join(fitting) or 'none'}"
            )
        return min(self.max_jobs, fitting[self.queue].jobs or self.max_jobs)


def load_site(name: str) -> Site:
    """Load a site from its file, or a shipped one by name. This never calls a scheduler."""
    shipped = {path.stem: path for path in sorted((SHIPPED / "site_configs").glob("*.py"))}
    path = Path(name)
    if not path.is_file():
        if name not in shipped:
            raise InputError(f"there is no site file {name}, and it is an {unknown('shipped site', name, shipped)}")
        path = shipped[name]
    if path.suffix == ".toml":
        raise InputError(f"{name} is a study; the site comes first, as in: python -m pipeline.sweep local {name}")
    try:
        site = runpy.run_path(str(path)).get("site")
    except ValidationError as error:
        raise explain(error, path) from None
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from None
    if not isinstance(site, Site):
        raise InputError(f"{path} must define site = Site(...)")
    site._origin = (str(path.resolve()) if path == Path(name) else name, dict(site))
    return site
