"""How full a job was over time, in a size that does not grow with its runs."""

from dataclasses import dataclass

MAX_STEPS = 200  # Of one job...
MIN_STEPS = 10
STEPS_OF_ALL_JOBS = 10_000  # ...and of a sweep's jobs together.
DECIMALS = 4


@dataclass(frozen=True)
class Timeline:
    """By kind of work, the share of the job's nodes that it filled in each `step_s` since the job began."""

    step_s: float
    shares: dict[str, list[float]]


@dataclass(frozen=True)
class JobUse:
    """One entry of `cost.jobs` in `summary.json`. What the records do not tell is None."""

    name: str
    campaigns: int
    nodes: int | None
    cores: int | None  # Of all its nodes, as are the `gpus`.
    gpus: int | None
    slots: int | None  # How many runs it has room for. It is None also if they differ in size.
    started: float | None  # An epoch time.
    seconds: float | None
    busy: float | None  # The share of its node-hours that is not idle.
    timeline: Timeline | None


class TimelineBuilder:
    """For one of so many `jobs`, which held its `nodes` for so many `seconds`."""

    def __init__(self, nodes: int, seconds: float, jobs: int) -> None:
        self._nodes = nodes
        self._steps = min(max(STEPS_OF_ALL_JOBS // jobs, MIN_STEPS), MAX_STEPS)
        self._step_s = seconds / self._steps
        self._shares: dict[str, list[float]] = {}

    def add(self, kind: str, nodes: float, start_s: float, seconds: float) -> None:
        """Work that filled so many `nodes`. What lies outside the job's known time is left out."""
        if not seconds:
            return
        shares = self._shares.setdefault(kind, [0.0] * self._steps)
        first, last = start_s / self._step_s, (start_s + seconds) / self._step_s
        for step in range(max(int(first), 0), min(int(last) + 1, self._steps)):
            overlap = min(last, step + 1) - max(first, step)
            shares[step] += max(overlap, 0) * nodes / self._nodes

    def build(self) -> Timeline:
        """Runs on GPUs and runs on cores can together exceed the nodes, and are then scaled down to fit."""
        loads = [max(sum(shares), 1) for shares in zip(*self._shares.values(), strict=True)]
        fitted = {
            kind: [round(share / load, DECIMALS) for share, load in zip(shares, loads, strict=True)]
            for kind, shares in self._shares.items()
        }
        return Timeline(self._step_s, fitted)
