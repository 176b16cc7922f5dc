"""Telling an outage from a bad region of parameters, before a failure is recorded as the solver's result.

A failure of a kind that the campaign has not seen is put to two tests. The run is tried once more, in case the
trouble has passed. If it fails again, a point that worked before is run as a *control*. If the control works, such
failures are the solver's own, and are not tested again. If it does not, the machine is at fault.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from pipeline.records.experiment import OUTSIDE_RULES, Experiment, Status
from pipeline.study.abort import Abort

CONTROLS = 2  # So many must fail in a row: a solver may also fail by chance.
MIN_STREAK = 4  # A whole round of failures, and at least so many, is tested even if their kind is known.
# When the job ends, an untested failure is recorded as such only if it has waited this long for its test.
LONG_WAIT_S = 60
CHEAP_S = 10


@dataclass
class Orders:
    """What the supervisor is to do next."""

    final: list[Experiment] = field(default_factory=list)  # Record these as they are.
    again: list[Experiment] = field(default_factory=list)  # Record these as interrupted, and run them again.
    control: Experiment | None = None
    control_only_starts: bool = False  # The failures came before any report, so the control need go no further.
    outage: str | None = None  # Why the campaign must stop.


def symptom(run: Experiment) -> str:
    """What failures of one kind have in common: their first and last words, without numbers and paths."""
    lines = run.reason.splitlines() or [""]
    return re.sub(r"\S*[\d/]\S*", "#", f"{bool(run.reports)} {lines[0]} {lines[-1]}")


class OutageTest:
    """Holds back one campaign's failures until they are known to be the solver's. It starts and writes nothing."""

    def __init__(self, abort: Abort, earlier: Iterable[Experiment] = (), tried_twice: Iterable[str] = ()) -> None:
        # An error message or a silence is how a missing licence or a hung file system looks to these rules.
        self._alarms = {name for name, rule in abort.rules.items() if rule.text or rule.silence_s}
        self._known: set[str] = set()
        self._tried_twice = set(tried_twice)
        self._held: list[Experiment] = []
        self._workers: list[Experiment] = []  # The best controls.
        self._longest_s = 0.0
        self._streak = 0
        self._second_tries: set[str] = set()  # In flight.
        self._on_trial: list[Experiment] = []  # What the control in flight is to decide on.
        self._failed_controls = 0
        for run in earlier:
            if self._is_suspect(run):
                self._known.add(symptom(run))
            else:
                self._note(run)

    def run_ended(self, run: Experiment, orders: Orders) -> None:
        """Take in a run's outcome, which must not be an interruption."""
        was_second_try = run.id in self._second_tries
        self._second_tries.discard(run.id)
        if self._is_suspect(run):
            self._held.append(run)
            self._streak += 1
            return
        orders.final.append(run)
        if self._note(run):
            self._streak = 0
            orders.final += self._take(each for each in self._held if symptom(each) in self._known)
            if was_second_try:  # The trouble has passed, so the others deserve a second try too.
                self._try_again([each for each in self._held if each.id not in self._tried_twice], orders)

    def control_ended(self, control: Experiment, orders: Orders) -> None:
        on_trial, self._on_trial = self._on_trial, []
        if control.status is Status.INTERRUPTED:
            return
        if not self._is_suspect(control):
            self._failed_controls = self._streak = 0
            self._known.update(map(symptom, on_trial))
            orders.final += self._take(each for each in self._held if symptom(each) in self._known)
            return
        self._failed_controls += 1
        if self._failed_controls >= CONTROLS:
            orders.again += self._take(self._held)
            orders.outage = (
                f"stopped for an outage: {control.id} worked before and does not now, so the fault is not in the "
                f"parameters. No run is blamed. When the cause is mended, the same command goes on. {control.reason}"
            )

    def decide(self, round_size: int, others_running: bool, orders: Orders) -> None:
        """Start the next test, or let go of the failures that need none or can have none."""
        if self._on_trial or self._second_tries:
            return
        if not self._held:
            self._failed_controls = 0
            return
        new = [run for run in self._held if symptom(run) not in self._known]
        all_failed = not others_running and len(self._held) >= round_size and self._streak >= MIN_STREAK
        if not self._workers or not (new or all_failed or self._failed_controls):
            if not others_running:
                orders.final += self._take(self._held)
        elif new and not any(run.id in self._tried_twice for run in new) and self._is_cheap(new[0]):
            self._try_again(new[:1], orders)
        else:
            self._on_trial = list(self._held)
            orders.control = self._workers[self._failed_controls % len(self._workers)]
            orders.control_only_starts = not any(run.reports for run in self._held)

    def wind_up(self, now: float, orders: Orders) -> None:
        """Let go of all failures, as no more tests can run."""
        for run in self._take(self._held):
            trusted = symptom(run) in self._known or now - run.started - run.seconds > LONG_WAIT_S
            (orders.final if trusted and not self._failed_controls else orders.again).append(run)

    def _is_suspect(self, run: Experiment) -> bool:
        if run.status is Status.FAILED:
            return not run.infeasible
        return bool(run.verdict and run.verdict.rule in self._alarms and not run.audit)

    def _is_cheap(self, run: Experiment) -> bool:
        """Whether a second try costs less than a good run or a few seconds. A time-out does not."""
        return run.seconds <= max(self._longest_s, CHEAP_S) and not run.reason.startswith("timed out")

    def _note(self, run: Experiment) -> bool:
        """Say whether the run shows that the machine works, and keep it as a control if it is a good one."""
        if run.status is not Status.DONE and not (run.status is Status.ABORTED and run.reports):
            return False
        self._longest_s = max(self._longest_s, run.seconds)
        # Only a finished run has been through all that can fail. One that was stopped from outside might never end.
        if run.status is Status.DONE or (run.verdict and run.verdict.rule not in OUTSIDE_RULES):
            self._workers.append(run)
            self._workers.sort(key=lambda each: (each.status is not Status.DONE, each.seconds))
            self._workers = [each for each in self._workers[:CONTROLS] if each.status is self._workers[0].status]
        return True

    def _try_again(self, runs: list[Experiment], orders: Orders) -> None:
        orders.again += self._take(runs)
        self._tried_twice.update(run.id for run in runs)
        self._second_tries.update(run.id for run in runs)

    def _take(self, runs: Iterable[Experiment]) -> list[Experiment]:
        taken = {run.id: run for run in runs}
        self._held = [run for run in self._held if run.id not in taken]
        return list(taken.values())
