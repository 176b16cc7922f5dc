"""A study's `[experiment]` table: what one experiment runs, and on how much of the machine."""

import math
import re
import shlex
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from pipeline.study.base import Count, Model, NotNegative, Positive, Reference, Regex, Whole, shown, unknown
from pipeline.study.placeholders import names_in

MPIRUN = "mpirun -np {ranks} --host {host_slots}"
LAUNCHER_NAMES = ("ranks", "nodes", "ranks_per_node", "cores", "hosts", "host_slots")
GOALS = ("maximize", "minimize")
MAX_OBJECTIVES = 6  # With more, nearly every run is on the front, and a hypervolume takes long to work out.


def unquoted(text: str) -> str:
    """A command, with a letter in place of whatever is quoted or escaped."""
    return re.sub(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""", "x", text)


def _command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("expected a program and its arguments")
    if operator := re.search(r"(?<!\S)(\d?[<>]|[|&;]|\$\()|[|;](?!\S)", unquoted(text)):
        raise ValueError(
            f"no shell runs the command, so {operator[0]!r} would be passed to the program. "
            'Output is followed anyway. For input, set stdin = "FILE". Put what comes before the solver in '
            """setup = ["first", "second"], and what comes after it in a score function. """
            "For the rest use sh -c '...', which with ranks runs once for each rank"
        )
    return text


def _launcher(text: str) -> str:
    if strange := names_in(text).difference(LAUNCHER_NAMES):
        raise ValueError(unknown("placeholder", min(strange), LAUNCHER_NAMES))
    return text


def _inside_run(name: str) -> str:
    path = PurePath(name)
    if path.is_absolute() or ".." in path.parts or not path.name:
        raise ValueError("expected a file inside the run's own folder, so that no run reads another's")
    return name


def _goal(goal: Any) -> Any:
    example = '{ drag = "minimize", lift = "maximize" }'
    if goal in GOALS:
        return goal
    if not isinstance(goal, dict) or not goal:
        raise ValueError(f"expected 'maximize' or 'minimize', or a table of objectives such as {example}")
    if len(goal) > MAX_OBJECTIVES:
        raise ValueError(
            f"has {len(goal)} objectives; expected at most {MAX_OBJECTIVES}. Make the others campaign.constraints"
        )
    for name, direction in goal.items():
        if not (isinstance(name, str) and name and name == name.strip() and name.isprintable()):
            raise ValueError(f"{name!r} cannot be an objective; expected the name of an output, as in {example}")
        if direction not in GOALS:
            hint = ". Put a name that has a dot between quotes" if isinstance(direction, dict) else ""
            raise ValueError(f"{name} = {shown(direction)}; expected 'maximize' or 'minimize'{hint}")
    if "score" in list(goal)[1:]:
        raise ValueError("a run's score is its first objective, so put score first, or give that output another name")
    return goal


Goal = Literal["maximize", "minimize"]
Command = Annotated[str, AfterValidator(_command)]
Launcher = Annotated[Command, AfterValidator(_launcher)]


class Solver(Model):
    function: Reference | None = None
    command: Command | None = None
    setup: list[Command] = []
    goal: Annotated[Goal | dict[str, Goal], BeforeValidator(_goal)] = "maximize"  # A table names the objectives.
    files: list[str] = []
    stdin: str | None = None
    log: Annotated[str, AfterValidator(_inside_run)] | None = None
    log_as_terminal: bool = False
    patterns: list[Regex] = []
    success: Regex | None = None
    score: Reference | None = None
    cores: Annotated[Positive, Field(ge=0.001)] = 1.0
    ranks: Count | None = None
    launcher: Launcher | None = None
    gpus: Whole = 0
    bind_gpus: bool = True
    timeout_s: Positive | None = None
    grace_s: NotNegative = 2.0
    resume: bool | str = False
    checkpoint_signal: Literal["USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "ALRM", "XCPU"] | None = None
    checkpoint_s: Positive | None = None
    preload: bool = True
    keep_runs: Literal["all", "best"] = "all"

    @field_validator("patterns", "files", "setup", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("resume")
    @classmethod
    def _true_or_a_command(cls, resume: bool | str) -> bool | str:
        if isinstance(resume, str) and resume.strip().lower() in ("true", "false", "yes", "no"):
            raise ValueError("expected true or false without quotes, or the command that continues a run")
        return _command(resume) if isinstance(resume, str) else resume

    @field_validator("checkpoint_signal", mode="before")
    @classmethod
    def _however_spelt(cls, name: Any) -> Any:
        return name.upper().removeprefix("SIG") if isinstance(name, str) else name

    @field_validator("patterns")
    @classmethod
    def _patterns_name_something(cls, patterns: list[str]) -> list[str]:
        if any(not re.compile(pattern).groupindex for pattern in patterns):
            raise ValueError(r"each pattern needs a named group, as in 'res (?P<residual>\S+)'")
        return patterns

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.function is None) == (self.command is None):
            raise ValueError('expected either function = "solver.py:run" or command = "./solver --dt {dt}"')
        if self.function:
            for key in ("ranks", "launcher", "score", "stdin"):
                if value := getattr(self, key):
                    raise ValueError(f"{key} = {value!r} goes with a command, not with a function")
        elif not self.score:
            self._require_patterns_for_objectives()
        if self.ranks and PurePath(self.program).name in ("mpirun", "mpiexec", "srun"):
            raise ValueError(f"ranks = {self.ranks} adds a launcher itself; take {self.program} out of the command")
        if self.log == "output.log":
            raise ValueError("log = 'output.log' is the name under which the program's own output is kept; use another")
        return self

    def _require_patterns_for_objectives(self) -> None:
        names = self.pattern_names
        for name in self.objectives:
            if name in names:
                continue
            needs = rf'''a command needs a pattern with (?P<{name}>\S+), or score = "post.py:function"'''
            if not self.names_objectives:
                raise ValueError(needs)
            strange = unknown("objective", name, sorted(names)) if names else f"no pattern reads {name!r}"
            if name.isidentifier() and name != "step":
                raise ValueError(f"goal: {strange}. For this one, {needs}")
            raise ValueError(f"goal: {strange}. No pattern can give an output that name")

    @model_validator(mode="after")
    def _can_resume(self) -> Self:
        if self.function and isinstance(self.resume, str):
            raise ValueError(f"resume = {self.resume!r} goes with a command. A function takes resume = true")
        if self.checkpoint_signal and not self.resume:
            raise ValueError(f"checkpoint_signal = {self.checkpoint_signal!r} needs resume = true, or nothing reads it")
        if self.checkpoint_s and not self.checkpoint_signal:
            raise ValueError(f'checkpoint_s = {self.checkpoint_s:g} needs a checkpoint_signal, such as "USR1"')
        if self.resume and not self.numbers_steps:
            raise ValueError(r"resume needs a pattern with (?P<step>\S+), to tell from where a run goes on")
        return self

    @property
    def program(self) -> str:
        return shlex.split(self.command)[0] if self.command else ""

    @property
    def commands(self) -> list[str]:
        """The set-up, and then those that start and continue the solver if it is a program."""
        return [*self.setup, *(line for line in (self.command, self.resume) if isinstance(line, str))]

    @property
    def pattern_names(self) -> set[str]:
        return {name for pattern in self.patterns for name in re.compile(pattern).groupindex} - {"step"}

    @property
    def patterns_have_step(self) -> bool:
        return any("step" in re.compile(pattern).groupindex for pattern in self.patterns)

    @property
    def numbers_steps(self) -> bool:
        return not self.command or self.patterns_have_step

    @property
    def threads(self) -> int:
        return max(1, math.floor(self.cores))

    @property
    def total_cores(self) -> float:
        return self.cores * (self.ranks or 1)

    @property
    def goals(self) -> dict[str, Goal]:
        """By objective, whether or not the study names them."""
        return self.goal if isinstance(self.goal, dict) else {"score": self.goal}

    @property
    def objectives(self) -> dict[str, int]:
        """By name, what to multiply each by so that larger is better. The first is the score."""
        return {name: 1 if goal == "maximize" else -1 for name, goal in self.goals.items()}

    @property
    def names_objectives(self) -> bool:
        return isinstance(self.goal, dict)

    @property
    def score_name(self) -> str:
        """The output that is a run's score."""
        return next(iter(self.objectives))

    @property
    def is_scored_by_patterns(self) -> bool:
        return not (self.function or self.score)

    @property
    def has_front(self) -> bool:
        return isinstance(self.goal, dict) and len(self.goal) > 1

    @property
    def sign(self) -> int:
        """What to multiply a score by so that larger is better."""
        goal = self.goal if isinstance(self.goal, str) else next(iter(self.goal.values()))
        return 1 if goal == "maximize" else -1
