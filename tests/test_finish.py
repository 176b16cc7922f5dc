"""Rules with `action = "finish"`: a run that has converged is stopped, and scored."""

import io
import json
import math
import sys
import time

import numpy as np
import pytest

from pipeline.analysis.sample import _caveats
from pipeline.cli import main
from pipeline.cli.rerun import study_of_one
from pipeline.driver.amend import _held_against
from pipeline.errors import InputError
from pipeline.experiment.messages import Stop
from pipeline.experiment.outcome import Exit, Outcome, final_outcome
from pipeline.records.experiment import Idle, Status, StopCause, Verdict
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.rules import Lessons, Watch
from pipeline.rules.deadline import Deadline
from pipeline.study.abort import Abort
from pipeline.study.base import validate
from tests.support import SOLVERS, candidates, ended, require, rows, run, spec, summary
from tests.test_reading import read

FINISH = {"metric": "res", "below": 1e-3, "action": "finish"}  # A residual that halves is below this from step 10.
CONVERGED = Verdict(rule="small", step=10, evidence="res is small", cause="converged")
PATTERNS = [r"step (?P<step>\S+) res (?P<res>\S+)", r"score (?P<score>\S+)"]
JOB_ENDED = Outcome(Status.INTERRUPTED, "the job ended")


def program(mode="plain", pause=0.0, **more):
    return {"command": f"{sys.executable} {SOLVERS}/settling.py {mode} {pause}", "patterns": PATTERNS, **more}


@pytest.fixture
def settle(execute, tmp_path):
    def call(experiment=None, rules=None, abort=None, params=None, **options):
        params, experiment = {"x": 0.5, **(params or {})}, experiment or {}
        if "command" not in experiment:
            experiment = {"function": "settling.py:run", **experiment}
        abort = {"rules": {"small": FINISH, **(rules or {})}, **(abort or {})}
        return execute(
            spec(experiment=experiment, parameters=params, abort=abort), SOLVERS, tmp_path, params, **options
        )

    return call


def facts(ran):
    verdict = ran.outcome.verdict
    return ran.outcome.status, ran.outcome.score, verdict and verdict.cause, verdict and verdict.step


@pytest.mark.parametrize("pause", [0, 0.02])
@pytest.mark.parametrize("kind", ["function", "program"])
def test_the_score_is_that_of_the_converged_step_however_far_the_solver_got(settle, kind, pause):
    ran = settle(program(pause=pause, success="^End") if kind == "program" else None, params={"pause": pause})
    assert facts(ran) == ("done", 10, "converged", 10)
    assert ran.reports[-1] == (10, {"score": 10})
    assert not (ran.outcome.has_output or ran.output)
    assert ran.exit.curves["res"].length == 9


def test_mpi_ranks_are_stopped_and_scored(settle):
    require("mpirun")
    assert facts(settle(program(pause=0.02, ranks=1))) == ("done", 10, "converged", 10)


def test_the_score_function_gets_the_trace_up_to_the_verdict_and_may_return_arrays(settle):
    ran = settle(program("mute", 0.01, score="settling.py:score", success="^End"))
    assert facts(ran) == ("done", 10, "converged", 10)
    assert np.load(io.BytesIO(ran.output))["rows"] == 10


def test_only_the_flag_stops_a_run_for_a_rule_but_it_still_finishes_without_one(settle, monkeypatch):
    monkeypatch.setenv("PIPELINE_FLAG_ONLY", "1")
    assert facts(settle(program(pause=0.01))) == ("done", 10, "converged", 10)


@pytest.mark.parametrize(
    ("mode", "experiment", "rules", "score"),
    [
        ("plain", {}, {}, 5000),
        ("crashes", {}, {}, 10),
        ("hangs", {"timeout_s": 0.5}, {}, 10),
        ("hangs", {}, {"quiet": {"silence_s": 0.5}}, 10),
    ],
)
def test_a_run_that_gets_no_further_than_the_converged_step_is_done(settle, mode, experiment, rules, score):
    ran = settle(experiment, rules, params={"steps": 10, "mode": mode})
    assert facts(ran) == ("done", score, "converged", 10)
    assert bool(ran.output) == (mode == "plain")


@pytest.mark.parametrize("experiment", [None, program("mute"), program(score="settling.py:score_from_last_file")])
def test_a_run_that_leaves_nothing_to_score_has_failed(settle, experiment):
    ran = settle(experiment, params={"mode": "mute"})
    assert facts(ran) == ("failed", None, "converged", 10)
    assert "at step 10, but " in ran.outcome.reason


@pytest.mark.parametrize("rule", [{"function": "settling.py:is_small"}, {"text": "^step 10 "}])
def test_a_function_or_a_line_can_finish_a_run(settle, rule):
    assert facts(settle(program(), {"small": {**rule, "action": "finish"}})) == ("done", 10, "converged", 10)


def test_an_audit_never_reprieves_a_finish_and_ends_with_one(settle):
    assert facts(settle(abort={"audit": 1})) == ("done", 10, "converged", 10)
    ran = settle(abort={"audit": 1, "metric": "res", "threshold": 0.1})
    assert facts(ran) == ("aborted", None, "diverged", 1)
    assert (ran.outcome.audit.status, ran.outcome.audit.score, ran.outcome.audit.steps) == ("done", 10, 10)
    assert ran.exit.curves["res"].length == 0


@pytest.mark.parametrize("mode", ["plain", "damaged"])
def test_a_resumed_run_finishes_as_a_whole_one_unless_its_checkpoint_only_looks_converged(settle, mode):
    settings = {"experiment": {"resume": True}, "params": {"x": 0.93, "pause": 0.02, "mode": mode}}
    assert settle(**settings, on_report=lambda keeper: keeper.send(Stop("key")), stop=JOB_ENDED).outcome == JOB_ENDED
    ran = settle(**settings)
    if mode == "damaged":
        assert ran.outcome.status is Status.INTERRUPTED and "seems damaged" in ran.outcome.reason
    else:
        assert facts(ran) == ("done", 96, "converged", 96)
        assert ran.exit.resumed_steps > 0 and ran.exit.curves["res"].length == 95


@pytest.mark.parametrize("audit", [0, 1])
def test_a_silent_run_is_pruned_when_it_is_older_than_the_champion_was(settle, audit):
    lessons, began = Lessons(deadline=Deadline("it0-e0", seconds=0.3)), time.monotonic()
    params = {"steps": 1, "pause": 1 if audit else 30}
    ran = settle(abort={"prune": "res", "audit": audit}, params=params, lessons=lessons)
    assert facts(ran) == ("aborted", None, "pruned", 1) and time.monotonic() - began < 20
    assert bool(ran.outcome.audit) == bool(audit)


def test_a_finish_outweighs_the_judge_but_not_an_earlier_abort_or_the_end_of_the_job():
    exit, early = Exit(Outcome(Status.DONE, score=1).after(CONVERGED)), Verdict(rule="threshold", step=3, evidence="")
    assert final_outcome(exit, stop=Outcome.aborted(Verdict(rule="judge", step=9, evidence=""))) == exit.result
    assert final_outcome(exit, early).verdict == early
    assert final_outcome(exit, stop=JOB_ENDED) == JOB_ENDED


@pytest.mark.parametrize(
    ("log", "cause", "score"),
    [
        ("step 1 res 1e-9\nscore 1\nstep 2 res 1\nscore 2\n", "converged", 1),
        ("score inf\nstep 1 res 1\nscore 1\nstep 2 res 1e-9\nstep 3 res 1\nscore 3\n", "converged", 1),
        ("step 1 res 1\nscore 1\nstep 2 res 1e-9\nscore 1,5\nstep 3 res 1\n", "converged", None),
        ("step 1 res 1e-9\nstep 1 res nan\nscore 1\n", "diverged", None),
        ("step 1 res 1\nstep 1 res 1e-9\nstep 2 res 1e-9\nstep 2 res 1\nscore 2\n", None, 2),
    ],
)
def test_a_step_is_judged_as_a_whole(log, cause, score):
    observer = observed(log, PATTERNS)
    assert (observer.verdict and observer.verdict.cause, observer.reported_objectives.get("score")) == (cause, score)


def observed(log, patterns):
    _, observer = read(log.encode(), patterns=patterns, abort={"rules": {"small": FINISH}})
    observer.finish()
    return observer


@pytest.mark.parametrize("log", ["res 1\nE 1\nres 0\nE 2\nres 0\nE 3\n", "E 1\nres 1\nE 2\nres 0\nE 3\nres 0\n"])
def test_without_step_numbers_a_step_ends_when_a_metric_comes_again(log):
    assert observed(log, [r"res (?P<res>\S+)", r"E (?P<score>\S+)"]).reported_objectives == {"score": 2}


def test_one_number_can_be_both_the_step_and_the_score():
    log = "Time = 1\nres 1\nTime = 2\nres 0\nTime = 3\nres 0\n"
    assert observed(log, [r"Time = (?P<score>(?P<step>\S+))", r"res (?P<res>\S+)"]).reported_objectives == {"score": 2}


def test_a_run_is_not_pruned_in_the_step_in_which_it_converges():
    lessons = Lessons(deadline=Deadline("it0-e0", step=1.5, seconds=1))
    watch = Watch(Abort(prune="res", rules={"small": FINISH}), lessons)
    assert not (watch.judge(1, {"res": 1}) or watch.judge(2, {"res": 0}) or watch.judge_age(2))
    assert watch.end_step().cause == "converged"


@pytest.mark.parametrize(
    "rule",
    [
        {"silence_s": 5, "action": "finish"},
        {"silence_s": 5, "action": "prune"},
        {"metric": "res", "growth": 10, "action": "finish"},
        {"metric": "res", "drift": 1, "action": "finish"},
        {"metric": "res", "median": 3, "action": "finish"},
        {**FINISH, "above": 10},
    ],
)
def test_an_action_that_does_not_fit_its_rule_is_refused(rule):
    with pytest.raises(InputError, match="action = "):
        validate(Abort, {"rules": {"mine": rule}}, "abort")


def history_with(rules, *runs, **experiment):
    settings = {"function": "solver.py:run", "goal": "minimize", **experiment}
    history = History(spec(experiment=settings, abort={"rules": rules}))
    history.plan(planned := candidates(0, len(runs)))
    for candidate, fields in zip(planned, runs, strict=True):
        history.add(ended(candidate, **{"reports": 1, "metrics": {"res": 0.1}, **fields}))
    return history


def test_a_campaign_whose_converged_runs_cannot_be_scored_fails_and_says_what_to_do():
    unscored, scored = {"status": Status.FAILED, "verdict": CONVERGED}, {"score": 1, "verdict": CONVERGED}
    status, reason = history_with({"small": FINISH}, unscored, {"score": 1}).conclusion()
    assert status == "failed" and "score=score" in reason
    (doubt,) = history_with({"small": FINISH}, unscored, scored).findings()
    assert not doubt.is_fault


def test_a_campaign_from_before_actions_is_warned_of_a_lower_bound_and_does_not_fail():
    stored = Verdict.model_validate_json('{"rule": "small", "step": 10, "evidence": "", "value": 1e-4}')
    history = history_with({"small": {"metric": "res", "below": 1e-3}}, {"verdict": stored}, {"score": 0.1})
    assert [finding.is_fault for finding in history.findings()] == [False]


def test_a_champion_that_converged_at_once_is_doubted():
    at_once, usual = {"score": 1, "steps": 1, "verdict": CONVERGED}, {"score": 70, "steps": 70, "verdict": CONVERGED}
    history = history_with({"small": FINISH}, at_once, usual, usual)
    assert "warmup" in next(_caveats(history, history.experiments))


def test_converging_early_is_no_sign_of_a_dead_run_or_of_an_idle_rule():
    rules = {"small": FINISH, "late": {"metric": "res", "above": 1, "warmup": 50}}
    quick = {"score": 1, "steps": 10, "verdict": CONVERGED, "idle_rules": {"late": Idle.WARMUP}}
    assert not history_with(rules, quick, quick).findings()
    history = history_with(rules, quick, {"score": 2, "steps": 100}, {"score": 2, "steps": 100})
    assert not list(_caveats(history, history.experiments))


@pytest.mark.parametrize(
    ("action", "score", "faults"),
    [({}, 7, [False]), ({}, 0.1, [True]), ({}, None, [False]), ({"action": "abort"}, 7, [])],
)
def test_the_results_say_when_a_lower_bound_may_have_thrown_away_converged_runs(action, score, faults):
    lost = {"verdict": Verdict(rule="small", step=10, evidence="", value=1e-4, cause=StopCause.DIVERGED)}
    history = history_with({"small": {"metric": "res", "below": 1e-3, **action}}, lost, {"score": score})
    assert [finding.is_fault for finding in history.findings()] == faults
    assert any('action = "finish"' in caveat for caveat in _caveats(history, [])) == bool(faults)


def write_study(folder, experiment):
    settings = "\n".join(f"{key} = {json.dumps(value)}" for key, value in experiment.items())
    (folder / "settling.py").write_text((SOLVERS / "settling.py").read_text())
    (folder / "study.toml").write_text(
        f"[experiment]\n{settings}\ngoal = 'minimize'\n[parameters]\nx = {{ low = 0.1, high = 0.9 }}\n"
        "[campaign]\ncandidates = 4\nrounds = 2\n"
        "[abort.rules]\nsmall = { metric = 'res', below = 1e-3, action = 'finish' }\n"
    )
    return folder / "study.toml"


@pytest.mark.parametrize(("score", "code", "words"), [("score 4\n", 0, "Its score: 4"), ("", 1, "at every step")])
def test_try_shows_the_score_at_convergence(tmp_path, capsys, score, code, words):
    (log := tmp_path / "old.log").write_text(f"step 1 res 0\n{score}step 2 res 0\nscore 5\n")
    assert main(["try", str(write_study(tmp_path, program())), str(log)]) == code
    assert words in capsys.readouterr().out


@pytest.mark.dragon
def test_a_campaign_finds_the_fewest_steps_to_converge(tmp_path, out):
    study = write_study(tmp_path, {"function": "settling.py:run", "keep_runs": "best"})
    run("pipeline.sweep", SOLVERS.parents[1] / "site_configs" / "local.py", study, "--out", out, cwd=tmp_path)
    table = [row for row in rows(out / "experiments.csv") if not row["confirms"]]
    best_of_first_round = min(float(row["score"]) for row in table[:4])
    for row in table:
        steps = math.ceil(math.log(1e-3) / math.log(float(row["param.x"])) + 1e-9)
        if row["round"] == "1" and steps > best_of_first_round + 1:
            assert (row["cause"], float(row["steps"])) == ("pruned", best_of_first_round + 1)
        else:
            assert (row["status"], row["cause"]) == ("done", "converged")
            assert float(row["score"]) == float(row["steps"]) == pytest.approx(steps, abs=1)
    causes = summary(out)["main"]["causes"]
    assert causes["pruned"] > 0 and causes["converged"] + causes["pruned"] == len(table) == 8

    campaign = Folder(out).campaigns["main"]
    history = campaign.history()
    assert study_of_one(campaign, history.champion).points[0].spec.abort.finishing
    converged = [each for each in history.experiments if each.cause is StopCause.CONVERGED]

    def barred(**abort):
        frozen = campaign.frozen.model_copy(update={"spec": campaign.spec.model_copy(update={"abort": Abort(**abort)})})
        return list(_held_against(frozen, campaign, history, converged).values())

    assert barred(metric="res", threshold=5, rules={"small": FINISH}) == []
    assert barred(rules={"renamed": FINISH}) == []
    for rules in ({}, {"small": {**FINISH, "below": 1e-30}}, {"small": {**FINISH, "below": 0.95}}):
        assert barred(rules=rules) == ["unchecked"] * len(converged)
