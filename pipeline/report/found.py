"""What a sweep has found, in words: the `found` and the `answer` of `summary.json`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pipeline.analysis.answer import MAX_NAMED
from pipeline.analysis.cost import HOUR_S
from pipeline.analysis.found import Best, Score, bests_by_problem
from pipeline.analysis.problems import Problem
from pipeline.analysis.sample import Sample
from pipeline.analysis.start import Gain, Start
from pipeline.intervals import CONFIDENCE
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.report.advice import Advice, Adviser
from pipeline.report.commands import rerun_command
from pipeline.report.cost import total_line
from pipeline.report.formatting import counted_noun, interval, number
from pipeline.study.base import Value

COMMAND_INDENT = "  "  # In the answer, a command has a line of its own that begins with this.
MAX_PARAMETERS = 12  # That the text names.

_FATES = {
    "infeasible": "was infeasible",
    "barred": "is barred by an amendment",
    "failed": "failed",
    "diverged": "diverged",
    "pruned": "was pruned",
    "judge": "was aborted by the judge",
    "manual": "was aborted by hand",
}


@dataclass(frozen=True)
class Found:
    """For one problem. Without a champion, the fields from `campaign` on keep their defaults."""

    problem: dict[str, Value]
    goal: dict[str, str]  # By objective, "maximize" or "minimize". The first is the score.
    text: str
    runs: int  # Of all its campaigns, as are the `core_hours`.
    core_hours: float
    campaign: str | None = None
    run: str | None = None
    params: dict[str, Value] | None = None
    score: Score | None = None
    is_noisy: bool = False
    among: int = 0
    start: Start | None = None
    gain: Gain | None = None
    rerun: str | None = None
    warnings: list[Advice] = field(default_factory=list)


def what_was_found(folder: Folder, samples: list[Sample], hypervolumes: dict[str, float]) -> list[Found]:
    by_id, adviser = {sample.campaign.id: sample for sample in samples}, Adviser(folder, samples)
    found = []
    for problem, own, best in bests_by_problem(samples, hypervolumes):
        facts: dict[str, Any] = {
            "problem": problem.settings,
            "goal": own[0].campaign.spec.experiment.goals,
            "runs": sum(by_id[campaign.id].result.ended_runs for campaign in problem.campaigns),
            "core_hours": sum(by_id[campaign.id].result.core_seconds for campaign in problem.campaigns) / HOUR_S,
        }
        if best:
            winner = by_id[best.campaign]
            facts |= vars(best)
            facts |= {"rerun": rerun_command(folder, best.campaign, best.run), "warnings": adviser.warnings(winner)}
            sentences = list(_about_the_best(best, winner, own))
        else:
            sentences = [_why_none(own)]
        found.append(Found(text=_paragraph(problem, [*sentences, *_about_the_rest(problem, own)]), **facts))
    return found


def lead(summary: dict[str, Any], in_python: bool = False) -> list[str]:
    """The answer's lines before the recommendation."""
    lines, found = [], summary["found"]
    for each in found[:MAX_NAMED]:
        lines.append(each["text"])
        for warning in each["warnings"]:
            lines.append(warning["text"])
            command = warning["call"] if in_python and warning["call"] else warning["command"]
            if command:
                lines.append(COMMAND_INDENT + command)
    if len(found) > MAX_NAMED:
        lines.append(f"summary.json has what was found for {counted_noun(len(found) - MAX_NAMED, 'more problem')}.")
    return [*lines, total_line(summary["cost"], sum(each["runs"] for each in found))]


def answer(summary: dict[str, Any], in_python: bool = False) -> str:
    return "\n".join(filter(None, [*lead(summary, in_python), summary["comparison"]["answer"]]))


def _paragraph(problem: Problem, sentences: list[str]) -> str:
    return " ".join([f"With {problem.label}:", *sentences] if problem.settings else sentences)


def _about_the_best(best: Best, winner: Sample, samples: list[Sample]) -> Iterator[str]:
    so_far = " so far" if any(map(_is_unfinished, samples)) else ""
    if winner.has_front:
        yield from _about_the_front(best, winner, so_far)
    else:
        name = winner.campaign.spec.experiment.score_name
        run = f"run {best.run}" + (f" of {best.campaign}" if winner.campaign.frozen.settings else "")
        figure = f"{_figure(best.score)} ({_direction(winner.objectives[name])})"
        yield f"The best {name}{so_far} is {figure}, from {run}{_point(best, winner)}."
        if best.is_noisy:
            yield _about_noise(best)
    if best.start and not (winner.has_front and best.start.score is not None):  # One score does not rank a front.
        yield from _about_the_start(best, best.start)


def _about_the_front(best: Best, winner: Sample, so_far: str) -> Iterator[str]:
    runs = counted_noun(len(winner.front), "run")
    if best.among > 1:
        yield f"The front with the largest hypervolume{so_far} is that of {best.campaign}, with {runs}."
    else:
        yield f"The front{so_far} has {runs}."
    spans = []
    for name, sign in winner.objectives.items():
        values = [run.objectives[name] for run in winner.front]
        low, high = number(min(values)), number(max(values))
        span = f"is {low}" if low == high else f"goes from {low} to {high}"
        spans.append(f"{name} {span} ({_direction(sign)})")
    yield f"On it, {' and '.join(spans)}."
    yield f"The best in {next(iter(winner.objectives))} is run {best.run}{_point(best, winner)}."
    if best.is_noisy:
        yield "The solver is noisy, so these values of single runs may be lucky."


def _direction(sign: int) -> str:
    return "higher is better" if sign > 0 else "lower is better"


def _figure(score: Score) -> str | None:
    return number(score.mean) if score.high is None else interval(vars(score))


def _point(best: Best, winner: Sample) -> str:
    """The parameters that were searched."""
    free = winner.campaign.spec.free
    values = [f"{name} = {number(value)}" for name, value in best.params.items() if name in free]
    more = f" and {len(values) - MAX_PARAMETERS} more" if len(values) > MAX_PARAMETERS else ""
    return f", with {', '.join(values[:MAX_PARAMETERS])}{more}" if values else ""


def _about_noise(best: Best) -> str:
    score = best.score
    if not score.runs:
        return "The solver is noisy and this score is not confirmed, so it is probably lucky."
    text = f"The solver is noisy, and this is the mean of {counted_noun(score.runs, 'confirming run')}"
    text += f", with its {CONFIDENCE:.0%} interval." if score.high is not None else ", too few for an interval."
    if best.among > 1:
        text += f" As the best of {best.among} champions, it may still be lucky"
        text += ", and the interval is widened for that." if score.high is not None else "."
    return text


def _about_the_start(best: Best, start: Start) -> Iterator[str]:
    yours = "your start" if start.points == 1 else f"the best of your {start.points} starts"
    if start.run == best.run:
        yield f"That is {yours}: the search found nothing better."
    elif start.score is None and start.points == 1:
        yield f"Your start {_FATES[start.outcome]}, so there is no gain to give."
    elif start.score is None:
        yield f"None of your {start.points} starts gave a feasible score; the first {_FATES[start.outcome]}."
    elif best.gain:
        scored = f"which scored {number(start.score)}" + (" in one run" if best.is_noisy else "")
        share = f" ({100 * abs(best.gain.share):.2g}%)" if best.gain.share else ""
        side = "better" if best.gain.amount > 0 else "worse"
        verdict = f"{abs(best.gain.amount):.4g}{share} {side}" if best.gain.amount else "no better"
        yield f"That is {verdict} than {yours}, {scored}."
        if best.score.high is not None and abs(best.gain.amount) <= best.score.high - best.score.mean:
            yield "The difference is within the noise."


def _why_none(samples: list[Sample]) -> str:
    if not any(sample.result.ended_runs for sample in samples) and all(map(_is_unfinished, samples)):
        return "No run has ended yet."
    if all(sample.result.status is CampaignStatus.FAILED for sample in samples):
        return f"Nothing was found, because {'every' if len(samples) > 1 else 'the'} campaign failed."
    nothing = "Nothing has been found so far" if any(map(_is_unfinished, samples)) else "Nothing was found"
    if any(sample.nearest for sample in samples):
        return f"{nothing}, because no finished run is feasible."
    kinds = ("done", "aborted", "failed")
    done, aborted, failed = (sum(sample.result.counts[kind] for sample in samples) for kind in kinds)
    fates = {"finished but cannot be champion": done, "aborted": aborted, "failed": failed}
    counts = ", ".join(f"{count} {fate}" for fate, count in fates.items() if count)
    return f"{nothing}. Of the runs: {counts}." if counts else f"{nothing}."


def _about_the_rest(problem: Problem, samples: list[Sample]) -> Iterator[str]:
    unfinished = sum(map(_is_unfinished, samples))
    failed = sum(sample.result.status is CampaignStatus.FAILED for sample in samples)
    if unfinished and len(samples) == 1:
        yield "The campaign is not finished."
    elif unfinished:
        yield f"{unfinished} of {len(samples)} campaigns {'is' if unfinished == 1 else 'are'} not finished."
    if 0 < failed < len(samples):
        yield f"{failed} of {len(samples)} campaigns failed."
    if former := len(problem.campaigns) - len(samples):
        yield f"This leaves out {counted_noun(former, 'campaign')} of the study as it was before an amendment."


def _is_unfinished(sample: Sample) -> bool:
    return sample.result.status in (CampaignStatus.INCOMPLETE, CampaignStatus.CANCELLED)
