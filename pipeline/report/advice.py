"""Warnings that a study could find more, each with the command that lets it."""

import math
from dataclasses import dataclass
from typing import Literal

from pipeline.analysis.cost import HOUR_S
from pipeline.analysis.headroom import Bound, LateGain, bounds_reached
from pipeline.analysis.sample import Sample
from pipeline.options import option_either_way
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.records.invocation import UNKNOWN_SITE
from pipeline.report.commands import continuing_call, continuing_command
from pipeline.report.formatting import counted_noun, number
from pipeline.study.load import is_under
from pipeline.study.model import MAX_EXPERIMENTS

EXTENSION = 0.5  # Of the rounds or the core-hours so far.
MIN_MORE_ROUNDS = 3

_AMEND = option_either_way("--amend")
_SIDES = {"low": "lower", "high": "upper"}
_BLOWN_UP = (
    "That run was blowing up when it ended, so do not trust its score. To bar such runs, give an abort rule or a "
    "lower threshold that stops them, and amend the study."
)


@dataclass(frozen=True)
class Advice:
    """One of the `warnings` in `summary.json`. Where no command would be safe, the text says what to do."""

    kind: Literal["bound", "improving", "unstable"]
    text: str
    command: str | None = None
    call: str | None = None  # The command as it is given in Python.


def extended(rounds: int) -> int:
    """The rounds to offer a search that has had so many."""
    return rounds + max(math.ceil(EXTENSION * rounds), MIN_MORE_ROUNDS)


class Adviser:
    """A command changes all of the study's campaigns alike, so that they can still be compared."""

    def __init__(self, folder: Folder, samples: list[Sample]) -> None:
        asked_for = set(folder.invocation.campaigns)
        self._folder = folder
        self._samples = {sample.campaign.id: sample for sample in samples if sample.campaign.id in asked_for}
        self._swept = {key for sample in samples for key in sample.campaign.frozen.settings}
        statuses = {sample.result.status for sample in self._samples.values()}
        self._is_over = statuses <= {CampaignStatus.DONE, CampaignStatus.FAILED}
        self._rounds_run = max((len(sample.result.history) for sample in self._samples.values()), default=0)

    def warnings(self, sample: Sample) -> list[Advice]:
        """About a campaign with a champion. One that has reached its target needs none."""
        spec, champion = sample.campaign.spec, sample.result.champion
        if sample.has_blown_up:  # Searching further would only chase the blow-up.
            return [Advice("unstable", _BLOWN_UP)]
        if champion is None or spec.reaches_target(champion.estimate):
            return []
        # The ends of a front usually lie on bounds.
        bounds = [] if sample.has_front else bounds_reached(spec, champion.params)
        warnings = [self._to_widen(sample, bounds)] if bounds else []
        if sample.late_gain and sample.ran_out and sample.result.status is CampaignStatus.DONE:
            warnings.append(self._to_extend(sample, sample.late_gain))
        return warnings

    def _to_widen(self, sample: Sample, bounds: list[Bound]) -> Advice:
        places = [f"the {_SIDES[each.side]} bound of {each.parameter} ({number(each.value)})" for each in bounds]
        text = f"The best run is at or near {' and '.join(places)}, so better values may lie beyond."
        if limits := [f"{each.parameter} = {number(each.value)}" for each in bounds if each.wider is None]:
            text += (
                f" The solver may allow nothing beyond {' or '.join(limits)}; if it does, widen that range yourself."
            )
        wider = {f"parameters.{each.parameter}.{each.side}": each.wider for each in bounds if each.wider is not None}
        if not wider:
            return Advice("bound", text)
        if any("." in each.parameter for each in bounds):  # `--set` would take the dot for a table's.
            return Advice("bound", f"{text} Widen the study, and run it with {_AMEND}.")
        return self._with_offer(Advice("bound", text), sample, wider)

    def _to_extend(self, sample: Sample, gain: LateGain) -> Advice:
        last = "the last round" if gain.rounds == 1 else f"the last {gain.rounds} rounds"
        if gain.amount is None:
            evidence = f"its first feasible run came in {last}"
        elif sample.has_front:
            evidence = f"{gain.amount:.0%} of its hypervolume came in {last}"
        else:
            evidence = f"its best score gained {gain.amount:.3g} in {last}"
        return self._with_offer(Advice("improving", f"The search was still improving: {evidence}."), sample, {})

    def _with_offer(self, advice: Advice, sample: Sample, wider: dict[str, float]) -> Advice:
        offer, settings = self._offer(sample, wider)
        text = f"{advice.text} {offer}"
        if settings is None:
            return Advice(advice.kind, text)
        command = continuing_command(self._folder, settings, amend=bool(wider))
        return Advice(advice.kind, text, command, continuing_call(self._folder, settings, amend=bool(wider)))

    def _offer(self, sample: Sample, wider: dict[str, float]) -> tuple[str, dict[str, float] | None]:
        """A sentence on searching further within the `wider` bounds, and the settings if a command can give them."""
        budget = self._larger_budget(sample)
        settings = wider | budget
        by_hand = f"set {', '.join(f'{key} = {number(value)}' for key, value in settings.items())} in the study"
        by_hand += f", and run it with {_AMEND}" if wider else ", and run it again"
        if budget["campaign.rounds"] * (sample.budget["candidates"] or 1) > MAX_EXPERIMENTS:
            return "The campaign has no room for more runs; give it as campaign.prior to a new one.", None
        if not self._is_over:
            return f"If that is still so when all campaigns have ended, {by_hand}.", None
        if sample.campaign.id not in self._samples or any(is_under(key, self._swept) for key in settings):
            return f"To search further, {by_hand}.", None
        more = counted_noun(int(budget["campaign.rounds"]) - self._rounds_run, "more round")
        where = f" in each of the {len(self._samples)} campaigns" if len(self._samples) > 1 else ""
        site = f", with your site for {UNKNOWN_SITE}" if UNKNOWN_SITE in self._folder.invocation.command else ""
        action = "widen the study and run" if wider else "run"
        return f"To keep all runs{',' if wider else ' and'} {action} up to {more}{where}{site}:", settings

    def _larger_budget(self, sample: Sample) -> dict[str, float]:
        search = sample.campaign.spec.campaign
        budget: dict[str, float] = {"campaign.rounds": max(extended(self._rounds_run), search.rounds)}
        if search.core_hours:
            spent = max(each.result.core_seconds for each in (sample, *self._samples.values())) / HOUR_S
            budget["campaign.core_hours"] = max(float(f"{(1 + EXTENSION) * spent:.3g}"), search.core_hours)
        return budget
