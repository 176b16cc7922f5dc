"""A change to a campaign's study, and what it means for the runs that came before it."""

from collections.abc import Sequence
from enum import StrEnum

from pipeline.records.experiment import Candidate, Experiment
from pipeline.records.files import Record
from pipeline.study.model import CampaignSpec

REPEAT = "repeat"  # The proposer of a run that an amendment has made necessary again.


class Bar(StrEnum):
    """Why a run from before an amendment cannot be champion."""

    PARAMETERS = "parameters"  # The amended study could not have proposed them.
    SOLVER = "solver"  # An earlier solver gave its score.
    RULE = "rule"  # The amended rules would have stopped it.
    TIMEOUT = "timeout"  # It took longer than the amended study allows.
    UNCHECKED = "unchecked"  # Its records cannot show whether it passes the amended rules or constraints.
    ARRAYS = "arrays"  # It would be champion or on the front, but its arrays were freed when another run beat it.

    @property
    def is_final(self) -> bool:
        """Otherwise a new run with the same parameters may well be champion."""
        return self in (Bar.PARAMETERS, Bar.RULE, Bar.TIMEOUT)


class Repeat(Record):
    """An earlier run that is to run again under a new id, as long as its old `score` beats the champion's."""

    candidate: Candidate
    score: float


class Change(Record):
    """What changed and when. `first_round` is the first that is planned under the amended study."""

    time: str
    changes: list[str]
    first_round: int


class Amendment(Change):
    """It closes the rounds that have begun. Its `starts` and `repeats` join the last of them, from `first_index` on."""

    former_study: CampaignSpec
    former_champion: str | None = None
    former_front: list[str] = []
    changes_solver: bool
    changes_rules: bool
    round_size: int
    first_index: int
    barred: dict[str, Bar] = {}  # By id, the bars that do not follow from a run's line in the journal.
    starts: list[Candidate] = []  # New starting points, whose usual places are closed, and the repeats for a front.
    repeats: list[Repeat] = []  # The best first.

    @property
    def first_order(self) -> tuple[int, int]:
        """No run from before the amendment has this place in the order of ids, or a later one."""
        return self.first_round - 1, self.first_index

    @property
    def change(self) -> Change:
        return Change(time=self.time, changes=self.changes, first_round=self.first_round)


def could_propose(spec: CampaignSpec, candidate: Candidate) -> bool:
    return candidate.params.keys() == spec.parameters.keys() and spec.problem_with(candidate.params) is None


def bar_on(run: Experiment, version: int, spec: CampaignSpec, amendments: Sequence[Amendment]) -> Bar | None:
    """`version` is the number of amendments that the campaign had when the run ended."""
    later = amendments[version:]
    if not later:
        return None
    if not could_propose(spec, run):
        return Bar.PARAMETERS
    if any(amendment.changes_solver for amendment in later):
        return Bar.SOLVER
    return later[-1].barred.get(run.id)
