"""What was put to a language model, what came back, and how often it was right."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from pipeline.records.experiment import Status, StopCause
from pipeline.records.files import Record
from pipeline.records.history import History

Fate = Literal["answered", "late", "malformed", "error", "cut_off"]
FATES: tuple[Fate, ...] = ("answered", "late", "malformed", "error", "cut_off")
_HIDE_THE_END = (StopCause.JUDGE, StopCause.MANUAL, StopCause.PRUNED)  # Nobody knows if such a run would diverge.


class Exchange(Record):
    """Written when a question is asked, and again when its fate is known. Until then it counts as late."""

    id: str
    role: Literal["planner", "judge"]
    subject: str  # An experiment's id; for the planner, that of the first one wanted.
    messages: list[dict[str, str]]
    fate: Fate = "late"
    answer: str | None = None
    problem: str | None = None
    latency_s: float | None = None
    verdict: Literal["abort", "continue"] | None = None


def tally(exchanges: Iterable[Exchange], history: History) -> dict[str, dict[str, int]]:
    """By role, how the questions fared. A verdict is compared with the run's end, where that is known."""
    counts: dict[str, Counter[str]] = {}
    runs = {run.id: run for run in history.experiments}
    for exchange in {exchange.id: exchange for exchange in exchanges}.values():
        count = counts.setdefault(exchange.role, Counter(dict.fromkeys(("asked", *FATES), 0)))
        count.update(["asked", exchange.fate])
        if exchange.role == "judge":
            run = runs.get(exchange.subject)
            count.update(compared=0, matched=0)
            if exchange.verdict and run and run.cause not in _HIDE_THE_END:
                count["compared"] += 1
                if (run.status is Status.DONE) == (exchange.verdict == "continue"):
                    count["matched"] += 1
    if "planner" in counts:
        proposers = Counter(candidate.proposer for candidate in history.candidates)
        counts["planner"].update(proposed=proposers["llm"], replaced=proposers["bayes"])
    return {role: dict(count) for role, count in counts.items()}
