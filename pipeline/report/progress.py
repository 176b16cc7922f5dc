"""Following the journals of running campaigns, and showing what happens."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator

from rich.console import Group
from rich.live import Live

from pipeline.records.campaign import Campaign
from pipeline.records.damage import some
from pipeline.records.experiment import Experiment, Status
from pipeline.records.folder import Folder
from pipeline.records.job import Job, LiveRun
from pipeline.records.standing import Standing
from pipeline.report.formatting import first_line, number
from pipeline.report.notebook import is_in_kernel, live_cell
from pipeline.report.results import ColumnsAndRows, count_columns, counted, with_infeasible
from pipeline.report.terminal import console, say, table

MAX_ROWS = 16
MAX_METRICS = 3  # Shown for a live run.
RUNS_INTERVAL_S = 5
REST_PER_WORK = 20  # A refresh is followed by this many times its duration, so that it takes at most 5% of a core.


class Follower:
    """One campaign's standing, kept up to date."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        self._journal = campaign.journal()
        self.standing = Standing(campaign.spec, self._journal, campaign.frozen.amendments)
        self._faults_told = 0

    def news(self) -> Iterator[str]:
        """Since the last call, a line for each run cut short, confirming run, round ended and fault in the journal."""
        standing = self.standing
        for entry in self._journal:
            standing.take(entry)
            if control := entry.control:
                outcome = first_line(control.reason) or control.status.value
                yield f"{self.campaign.id}: {control.id} was run again to test the machine: {outcome}"
            if (run := entry.ended) and run.confirming:
                yield f"{self.campaign.id}: {run.id}, a repeat of {run.original}, {self._outcome_of_repeat(run)}"
            elif run:
                if run.status is not Status.DONE:
                    yield f"{self.campaign.id}: {run.id} {run.fate}: {first_line(run.reason)}"
                if run.status is not Status.INTERRUPTED and standing.round_ended(run.round):
                    yield f"{self.campaign.id}: round {run.round} ended, {self._achievement}"
        if faults := self._journal.damage[self._faults_told :]:
            self._faults_told += len(faults)
            yield f"{self.campaign.id}: damage: {some(faults)}. Any run that is lost with that runs again"

    @property
    def best(self) -> float | None:
        return self.standing.leader.score if self.standing.leader else None

    @property
    def tally(self) -> dict[str, int]:
        return with_infeasible(self.standing.tally, len(self.standing.not_feasible))

    @property
    def _achievement(self) -> str:
        standing = self.standing
        if standing.not_feasible and not standing.front:
            return "no feasible run so far"
        front = f", {len(standing.front)} on the front" if standing.spec.experiment.has_front else ""
        return f"best so far {number(self.best)}{front}"

    def _outcome_of_repeat(self, run: Experiment) -> str:
        if run.status is not Status.DONE:
            return f"{run.fate}: {first_line(run.reason)}"
        is_feasible = run.id not in self.standing.confirmations.not_feasible
        return f"scored {number(run.score)}" + ("" if is_feasible else " and is not feasible")

    def row(self, kinds: list[str]) -> list[object]:
        return [self.campaign.id, round_reached(self.standing), self.best, *counted(self.tally, kinds)]


def round_reached(standing: Standing) -> str:
    is_confirming = standing.confirmations.pending and not standing.pending
    return f"{standing.rounds_begun}/{standing.spec.campaign.rounds}" + (", confirming" if is_confirming else "")


def live_runs(jobs: list[Job]) -> list[LiveRun]:
    return [run for job in jobs if job.lease.holder() for run in job.running().runs]


def _name_stragglers(runs: list[LiveRun], named: set[tuple[str, str, float]]) -> None:
    """Each attempt at a run is named once."""
    for run in runs:
        attempt = (run.campaign, run.experiment, run.started)
        if run.straggles and attempt not in named:
            named.add(attempt)
            say(run.as_straggler())


def _row(run: LiveRun, followers: dict[str, Follower]) -> list[object]:
    follower = followers[run.campaign]
    watched = follower.campaign.spec.watched
    names = sorted(run.metrics, key=lambda name: name not in watched)[:MAX_METRICS]
    latest = ", ".join(f"{name} = {number(run.metrics[name])}" for name in names) if names else "no report yet"
    return [run.campaign, run.experiment, run.step, latest, number(follower.best)]


def _live_tables(followers: Iterable[Follower], run_rows: list[list[object]]) -> list[ColumnsAndRows]:
    """The campaigns, those with runs pending first, and below them any live runs."""
    campaigns = sorted(followers, key=lambda follower: not follower.standing.unfinished)
    most = MAX_ROWS // 2 if run_rows else MAX_ROWS
    kinds = count_columns(follower.tally for follower in campaigns[:most])
    columns = ["campaign", "round", "best", *kinds]
    tables = [(columns, [follower.row(kinds) for follower in campaigns[:most]])]
    if run_rows:
        columns = ["campaign", "running", "step", "latest"]
        tables.append((columns, [row[: len(columns)] for row in run_rows[:MAX_ROWS]]))
    return tables


@contextlib.contextmanager
def _drawing() -> Iterator[Callable[[list[ColumnsAndRows]], None] | None]:
    """Give a function that draws tables in place of the last ones, or None if the output is a mere log."""
    if is_in_kernel():
        with live_cell() as draw:
            yield draw
    elif console().is_terminal:
        with Live(console=console(), auto_refresh=False, transient=True) as live:
            yield lambda tables: live.update(Group(*(table(*each) for each in tables)), refresh=True)
    else:
        yield None


@contextlib.contextmanager
def progress(
    jobs: Callable[[], list[Job]], folder: Folder, interval_s: float = 0.5, show_runs: bool = False
) -> Iterator[Callable[[], None]]:
    """Give a function to call often. It prints news as plain lines and, on a terminal or in a cell, keeps a table."""
    followers: dict[str, Follower] = {}
    named: set[tuple[str, str, float]] = set()
    due = runs_due = 0.0

    def tick() -> None:
        nonlocal followers, due, runs_due
        start = time.monotonic()
        if start < due:
            return
        for follower in followers.values():
            for line in follower.news():
                say(line)
        current = jobs()
        names = [name for job in current for name in job.ticket.campaigns if name in folder.campaigns]
        followers = {name: followers.get(name) or Follower(folder.campaigns[name]) for name in names}
        runs = []
        if show_runs or start >= runs_due:
            running = [run for run in live_runs(current) if run.campaign in followers]
            _name_stragglers(running, named)
            runs = [_row(run, followers) for run in running] if show_runs else []
        if start >= runs_due and (runs or not show_runs):
            runs_due = start + RUNS_INTERVAL_S
            if draw is None:
                for row in runs[:MAX_ROWS]:
                    say("{}: {} running, step {}: {}; best so far {}".format(*row))
        if draw:
            draw(_live_tables(followers.values(), runs))
        due = time.monotonic() + max(interval_s, REST_PER_WORK * (time.monotonic() - start))

    with _drawing() as draw:
        tick()
        yield tick
        due = 0.0
        tick()
