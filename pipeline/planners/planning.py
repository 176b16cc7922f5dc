"""Asking a study's planner for the next candidates."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import PipelineError
from pipeline.planners import normal_draws
from pipeline.planners.earlier import best_point
from pipeline.planners.space import MOVED, Space
from pipeline.records.experiment import Candidate
from pipeline.records.history import History
from pipeline.records.prior import PRIOR
from pipeline.study import usercode
from pipeline.study.model import NEVER_REPEAT, PLANNERS, CampaignSpec
from pipeline.study.stored_function import Functions

Params = dict[str, Any]
Propose = Callable[[History, int, np.random.Generator], list[Params]]
AskModel = Callable[[History, int], list[tuple[Params, str]]]

# Each round of each seed has a random stream of its own. Changing either number changes every campaign's course.
FIRST_STREAM = 100  # That of round 0 with seed 0.
STREAMS_PER_SEED = 1_000_003  # More than a campaign can have rounds.

TRACEBACK_FRAMES = 3  # The innermost ones, shown when the user's planner fails.


class Planning:
    """One campaign's planner. Built-in ones depend only on the study and the history, so a resume repeats them."""

    def __init__(
        self, spec: CampaignSpec, base: Path, llm_planner: AskModel | None = None, stored: Functions | None = None
    ) -> None:
        self._llm_planner = llm_planner
        self._study = spec
        self._base = base
        self._stored = stored
        self._user_planner: Any = None
        self._propose: Propose | None = None
        self._opening: tuple[Params | None, list[Params]] | None = None  # The best earlier result, and the starts.

    def next(self, history: History, count: int, size: int) -> list[Candidate]:
        """Up to `count` more candidates, numbered into rounds of `size`.

        The best earlier result comes first, and then the study's starting points.
        """
        rng = _generator(self._study.campaign.seed, *divmod(history.planned, size))
        return self._fill(history, range(history.planned, history.planned + count), size, rng)

    def replace_missing(self, history: History) -> list[Candidate]:
        """Candidates for ids of which the journal has no line left: the lost ones, if planning can be repeated.

        Those follow from the rounds before, so they come a round at a time, and none while an earlier run is pending.
        """
        search, missing, size = self._study.campaign, history.missing, history.round_size
        if search.planner != "llm" and not search.overlap:
            number = missing[0][0]
            if any(candidate.round < number for candidate in history.pending.values()):
                return []
            missing = [place for place in missing if place[0] == number]
            if lost := self._repeated(history, number):
                return lost
        # A stream of its own, as the round's would give the surviving candidates once more.
        rng = np.random.default_rng([search.seed, *missing[0], history.planned + 1])
        return self._afresh()._fill(history, [number * size + index for number, index in missing], size, rng)

    def _afresh(self) -> "Planning":
        """Planners remember what they were shown, and expect a history to grow only at its end."""
        return Planning(self._study, self._base, self._llm_planner)

    def _repeated(self, history: History, number: int) -> list[Candidate]:
        """The round's lost candidates, or none if planning it again does not give the same round."""
        again = self._afresh().next(history.before(number), history.round_size, history.round_size)
        kept = {candidate.index: candidate.params for candidate in history.rounds[number]}
        if any(kept.get(candidate.index, candidate.params) != candidate.params for candidate in again):
            return []
        lost = [candidate for candidate in again if candidate.index not in kept]
        if self._study.campaign.planner in NEVER_REPEAT:
            tried = {repr(candidate.params) for candidate in history.candidates}
            if any(repr(candidate.params) in tried for candidate in lost):
                return []
        return lost

    def _fill(self, history: History, positions: Sequence[int], size: int, rng: np.random.Generator) -> list[Candidate]:
        """Candidates for these rising positions in the order of ids, or for as many as there are points left."""
        spec, name, count = self._study, self._study.campaign.planner, len(positions)
        candidates: list[Candidate] = []

        def add(params: Params, proposer: str, rationale: str = "") -> None:
            number, index = divmod(positions[len(candidates)], size)
            if broken := spec.broken_by(params):
                raise PipelineError(f"no point that keeps {broken.text!r} was found near {params}, from {proposer}")
            params = spec.completed(params)
            candidates.append(
                Candidate(round=number, index=index, params=params, proposer=proposer, rationale=rationale)
            )

        if self._opening is None:
            best = best_point(history.prior, spec)
            self._opening = best, self._starts(history, best)
        best, starts = self._opening
        if best and count and not any(candidate.params == best for candidate in history.candidates):
            add(best, PRIOR)
        # The best earlier result has taken a place, which moves the starting points after it on by one.
        opening = [*history.candidates[: len(starts) + 1], *candidates]
        taken = [each.round * size + each.index for each in opening if each.proposer == PRIOR]
        for position in positions[len(candidates) :]:
            place = position - sum(earlier < position for earlier in taken)
            if place < len(starts):
                add(starts[place], "start")
        if name == "llm":
            name = "bayes"
            if self._llm_planner and len(candidates) < count:
                for params, rationale in self._llm_planner(history.extended(candidates), count - len(candidates)):
                    add(params, "llm", rationale)
        if len(candidates) < count:
            if self._propose is None:
                self._propose = built_in(name, spec) if name in PLANNERS else self._ask_user_planner
            proposals = self._propose(history.extended(candidates), count - len(candidates), rng)
            moved = _moved_inside(spec, proposals, rng)
            for index, params in enumerate(proposals):
                add(moved.get(index, params), name, MOVED if index in moved else "")
        return candidates

    def _starts(self, history: History, best: Params | None) -> list[Params]:
        """The starting points, but for the `best` earlier result, and a default one that has an earlier result."""
        spec = self._study
        starts = [_filled_in(spec) if spec.broken_by(start) else start for start in spec.starts]
        if not history.prior:
            return starts
        if spec.campaign.start:
            return [start for start in starts if spec.completed(start) != best]
        known = [best, *(spec.completed(run.params) for run in history.prior if not spec.distance(run.params))]
        return [start for start in starts if spec.completed(start) not in known]

    def _ask_user_planner(self, history: History, count: int, rng: np.random.Generator) -> list[Params]:
        name = self._study.campaign.planner
        try:
            if not self._user_planner:
                self._user_planner = usercode.load(name, self._base, self._stored)(self._study)
            proposals = [
                {key: value.item() if isinstance(value, np.generic) else value for key, value in proposal.items()}
                for proposal in self._user_planner.propose(history, count, rng)
            ]
        except (Exception, SystemExit) as error:
            frames = traceback.format_exc(-TRACEBACK_FRAMES)
            raise PipelineError(f"the planner {name} failed: {error!r}\n{frames}") from None
        if len(proposals) != count:
            raise PipelineError(f"the planner {name} was asked for {count} candidates and gave {len(proposals)}")
        for proposal in proposals:
            if problem := self._study.problem_with_ranges(proposal):
                raise PipelineError(f"the planner {name} proposed {problem}")
        return proposals


def _moved_inside(spec: CampaignSpec, points: list[Params], rng: np.random.Generator) -> dict[int, Params]:
    """By index, what takes the place of each point that breaks a constraint."""
    outside = {index: spec.completed(point) for index, point in enumerate(points) if spec.broken_by(point)}
    if not outside:
        return {}
    space = Space(spec)
    moved = space.moved_inside(space.positions(outside.values()), rng)
    return dict(zip(outside, map(space.params, moved), strict=True))


def _filled_in(spec: CampaignSpec) -> Params:
    """The parameters' own `start` values, with the others as near to their middles as the constraints let them be."""
    others = spec.with_fixed(spec.own_starts)
    return spec.own_starts | _moved_inside(others, spec.starts, np.random.default_rng(spec.campaign.seed))[0]


def _generator(seed: int, round_number: int, index: int) -> np.random.Generator:
    """The random numbers for planning from candidate `index` of a round onwards."""
    stream = FIRST_STREAM + round_number + STREAMS_PER_SEED * seed
    return np.random.default_rng([stream, index] if index else stream)


def built_in(name: str, spec: CampaignSpec) -> Propose:
    if name == "gaussian":
        return normal_draws.propose
    if name == "random" or not spec.free:
        return _random
    from pipeline.planners import bayes  # It brings SciPy, which other campaigns need not wait for.

    return bayes.Bayes(spec).propose


def _random(history: History, count: int, rng: np.random.Generator) -> list[Params]:
    space = Space(history.spec)
    return [space.params(position) for position in space.uniform(count, rng)]
