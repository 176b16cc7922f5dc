"""Whether a run that was stopped or barred would have been worth having."""

from collections import Counter
from collections.abc import Iterable

from pipeline.records.campaign import Champion
from pipeline.records.experiment import Audit, Experiment, Status, StopCause
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec


def beats_score(score: float | None, other: float | None, spec: CampaignSpec) -> bool:
    """Any score beats none."""
    sign = spec.experiment.sign
    return score is not None and (other is None or sign * score > sign * other)


def count_audits(runs: Iterable[Experiment], champion: Champion | None, history: History) -> Counter[str]:
    audits = Counter[str]()
    for cause, audit in ((run.cause, run.audit) for run in runs if run.audit):
        is_better = _is_better(audit, champion, history)
        audits["audited"] += 1
        # To prune a run is to say that it cannot win, not that it cannot finish.
        was_wrong = is_better if cause is StopCause.PRUNED else audit.status is Status.DONE
        audits["false_aborts"] += 1 if was_wrong else 0
        audits["pruned"] += 1 if cause is StopCause.PRUNED else 0
        audits["better_than_champion"] += 1 if is_better else 0
        audits["perhaps_better"] += 1 if is_better is None else 0
    return audits


def _is_better(audit: Audit, champion: Champion | None, history: History) -> bool | None:
    """None if that cannot be told. An audit records one score, which may be lucky, and no other output."""
    spec, leader = history.spec, history.leader
    if beats_score(audit.score, leader.score if leader else None, spec):
        return None if spec.output_constraints else True
    if audit.score is not None and spec.experiment.has_front:
        return None
    return None if champion and beats_score(audit.score, champion.estimate, spec) else False
