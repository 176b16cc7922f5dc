"""Which outcome is recorded when several parties have a say."""

import pytest

from pipeline.experiment.outcome import Exit, Outcome, Reprieve, final_outcome
from pipeline.records.experiment import Status, Verdict

RULE = Verdict(rule="threshold", step=3, evidence="too large")
NAN = Verdict(rule="nonfinite", step=7, evidence="nan")
JUDGE = Outcome.aborted(Verdict(rule="judge", step=2, evidence="it looks bad"))
DONE, CRASH, HANG = Outcome(Status.DONE, score=1), Outcome(Status.FAILED, "crash"), Outcome(Status.FAILED, "hung")
LOST, JOB_ENDS = Outcome(Status.INTERRUPTED, "lost"), Outcome(Status.INTERRUPTED, "the job ended")


@pytest.mark.parametrize(
    ("exit", "verdict", "stop", "expected"),
    [
        (Exit(DONE), None, None, DONE),
        (Exit(LOST), None, None, LOST),
        (Exit(DONE), RULE, None, Outcome.aborted(RULE)),
        (Exit(CRASH), RULE, None, Outcome.aborted(RULE)),
        (Exit(LOST), RULE, None, Outcome.aborted(RULE)),
        (Exit(verdict=RULE), None, JUDGE, Outcome.aborted(RULE)),
        (Exit(), RULE, JUDGE, Outcome.aborted(RULE)),
        (Exit(DONE), None, JUDGE, JUDGE),
        (Exit(), None, HANG, HANG),
        (Exit(DONE), None, JOB_ENDS, JOB_ENDS),
        (Exit(verdict=RULE), RULE, JOB_ENDS, JOB_ENDS),
    ],
)
def test_the_precedence_of_outcomes(exit, verdict, stop, expected):
    assert final_outcome(exit, verdict, stop) == expected


@pytest.mark.parametrize(
    ("result", "verdict", "stop", "status", "audited_as"),
    [
        (DONE, None, None, Status.ABORTED, Status.DONE),
        (None, NAN, None, Status.ABORTED, Status.ABORTED),
        (None, None, HANG, Status.ABORTED, Status.FAILED),
        (None, None, JUDGE, Status.ABORTED, None),
        (None, None, JOB_ENDS, Status.INTERRUPTED, None),
        (LOST, None, None, Status.INTERRUPTED, None),
    ],
)
def test_an_audited_run_keeps_its_first_verdict_unless_it_is_interrupted(result, verdict, stop, status, audited_as):
    outcome = final_outcome(Exit(result, verdict, Reprieve(RULE, {}, 3, 1.0, 9), seconds=4.0), stop=stop)
    assert (outcome.status, outcome.audit and outcome.audit.status) == (status, audited_as)
    assert outcome.verdict == (RULE if status is Status.ABORTED else None)
    assert not outcome.audit or (outcome.audit.steps, outcome.audit.extra_seconds) == (9, 3.0)
