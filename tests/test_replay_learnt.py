"""Replay and the count of false aborts, with pruning, finish rules and a learnt threshold."""

import json
import math
import random
import shutil

import pytest

from pipeline.analysis.replay import replay
from pipeline.cli import main
from pipeline.driver.freeze import freeze
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Audit, Status, StopCause, Verdict
from pipeline.records.folder import Folder
from pipeline.records.journal import Entry, Writer
from pipeline.records.trace import TraceBuilder
from pipeline.report.gather import gather
from pipeline.report.terminal import show_results
from pipeline.rules import Watch
from pipeline.rules.learner import Learner
from pipeline.study.load import load_study
from tests.support import REFERENCE, candidates, ended

ROUNDS = 5
PRUNING = "abort.prune=amplitude"
FINISHING = "abort.rules.converged={metric='amplitude', below=1e-4, action='finish'}"


def decaying(number, index, steps=100):
    """The faster it falls, the better it scores. The last run of each round diverges."""
    decades = -12 if index == 5 else random.Random(10 * number + index).uniform(1, 6)
    return [10 ** (-decades * step / steps) for step in range(steps)], decades


def sweep_of(out, *settings, solve=decaying):
    """Every campaign runs the same candidates under its own rules, so that a replay can be exact."""
    study = load_study(REFERENCE, [f"campaign.rounds={ROUNDS}", "abort.threshold=inf", *settings])
    for campaign in freeze(folder := Folder(out), study, [Sources()] * len(study.points), 1):
        journal, traces, learner = Writer(campaign.journal_path), Writer(campaign.traces_path), Learner(campaign.spec)
        for number in range(ROUNDS):
            planned = [each.model_copy(update={"params": {"freq": 1.0}}) for each in candidates(number, 6)]
            journal.append(Entry(planned=planned))
            lessons = learner.lessons(number)
            for candidate in planned:
                run, trace = watched(candidate, Watch(campaign.spec.abort, lessons), *solve(*candidate.order))
                traces.append(trace)
                journal.append(Entry(ended=run))
                learner.add(run)
    return folder


def watched(candidate, watch, values, score):
    trace = TraceBuilder()
    for step, value in enumerate(values, 1):
        metrics = {"amplitude": value, "score": score}
        if verdict := watch.before(step, metrics):
            break
        trace.add(step, metrics)
        if verdict := watch.judge(step, metrics):
            break
    verdict = verdict or watch.end_step()
    is_done = verdict is None or verdict.cause is StopCause.CONVERGED
    seen = {"steps": trace.counter.total, "reports": trace.reports, "metrics": trace.latest(), "curves": watch.curves()}
    seen["core_seconds"] = trace.counter.total / 10
    return ended(candidate, score if is_done else None, verdict=verdict, **seen), trace.build(candidate.id)


def row_of(folder, *overrides, thresholds=()):
    (row,) = replay(folder.campaigns.values(), thresholds, overrides)
    return row


def history_in(folder):
    (campaign,) = folder.campaigns.values()
    return campaign.history()


@pytest.mark.parametrize(
    "settings",
    [[PRUNING], ["abort.threshold=auto"], [FINISHING], [PRUNING, "abort.threshold=auto"], [PRUNING, FINISHING]],
)
def test_replay_agrees_with_really_running(tmp_path, settings):
    plain, real = sweep_of(tmp_path / "plain"), sweep_of(tmp_path / "real", *settings)
    causes = [run.cause for run in history_in(real).experiments]
    counts = {"aborted": StopCause.DIVERGED, "pruned": StopCause.PRUNED, "finished": StopCause.CONVERGED}
    expected = {name: causes.count(cause) for name, cause in counts.items()} | {"unknown": 0}
    saved = history_in(plain).steps - history_in(real).steps
    assert saved > 0
    assert (expected | {"steps_saved": saved}).items() <= row_of(plain, *settings).items()
    as_it_was = expected | {"steps_saved": 0, "good_runs_lost": 0, "estimated": 0, "champions_kept": 1}
    assert as_it_was.items() <= row_of(real).items()


def test_recorded_verdicts_stand_without_traces_and_fall_with_their_setting(tmp_path):
    folder = sweep_of(tmp_path, PRUNING)
    pruned = row_of(folder)["pruned"]
    assert row_of(folder, thresholds=[1e20])["pruned"] == pruned > 0
    assert row_of(folder, "abort.prune=score")["unknown"] > 0
    shutil.rmtree(folder.campaigns["main"].traces_path)
    assert (row_of(folder)["pruned"], row_of(folder)["unknown"]) == (pruned, 0)
    assert row_of(folder, thresholds=["auto"])["unknown"] == 6 * ROUNDS


def test_replay_says_when_pruning_would_lose_the_champion(tmp_path, capsys):
    def late_bloomer(number, index):
        return ([1.0] * 100, 99) if (number, index) == (4, 0) else decaying(number, index)

    row = row_of(sweep_of(tmp_path, solve=late_bloomer), PRUNING)
    assert row["champions_lost"] == 1
    assert 1 <= row["good_runs_lost"] < row["pruned"] / 2
    assert main(["replay", str(tmp_path), "--set", PRUNING]) == 0
    assert {"pruned", "lost"} <= set(capsys.readouterr().out.split())


def test_thinned_traces_give_an_estimate(tmp_path, capsys):
    def long(number, index):
        return decaying(number, index, 2500)

    plain, real = sweep_of(tmp_path / "plain", solve=long), sweep_of(tmp_path / "real", PRUNING, solve=long)
    row = row_of(plain, PRUNING)
    assert (row["unknown"], row["estimated"]) == (0, 6 * ROUNDS)
    assert row["steps_saved"] == pytest.approx(history_in(plain).steps - history_in(real).steps, rel=0.15)
    assert main(["replay", str(tmp_path / "plain"), "--set", PRUNING]) == 0
    assert "were thinned" in capsys.readouterr().out


def test_a_converged_run_is_unknown_without_its_rule(tmp_path):
    folder = sweep_of(tmp_path, FINISHING)
    assert row_of(folder, "abort.rules={}")["unknown"] == row_of(folder)["finished"] > 0


def test_auto_is_one_threshold_among_others(tmp_path, capsys):
    folder = sweep_of(tmp_path, "sweep.abort.threshold=['auto', 1e11, inf]", "sweep.campaign.seed=[0, 1, 2]")
    gathered = gather(folder)
    assert gathered.comparison["recommended"] == {"abort.threshold": "auto"}
    assert gathered.comparison["warning"] is None
    entries = json.loads((tmp_path / "summary.json").read_text())["campaigns"]
    learnt = {each["settings"]["abort.threshold"]: each["threshold"] for each in entries}
    assert (learnt["auto"]["value"], learnt["auto"]["aborted"], learnt[1e11]) == (pytest.approx(2), ROUNDS, None)
    show_results(gathered)
    assert "learnt a threshold of 2 for amplitude" in capsys.readouterr().out
    assert [row["threshold"] for row in replay(folder.campaigns.values(), ["auto", math.inf, 5])] == [
        5,
        math.inf,
        "auto",
    ]
    for words, code in (([], 0), (["--thresholds", "auto", "100"], 0), (["--thresholds", "nan"], 2)):
        assert main(["replay", str(tmp_path), *words]) == code


def test_the_comparison_holds_the_best_champion_against_what_a_campaign_had_learnt(tmp_path):
    def late_overshoot(number, index):
        rising = [1.2**step for step in range(90)] + [0.1] * 10
        return (rising, 99) if (number, index) == (4, 0) else decaying(number, index)

    comparison = gather(sweep_of(tmp_path, "sweep.abort.threshold=['auto', inf]", solve=late_overshoot)).comparison
    assert [group["champions_killed"] for group in comparison["groups"]] == [1, 0]


def test_an_audited_pruned_run_is_lost_only_if_it_would_have_led(tmp_path):
    study = load_study(REFERENCE, [PRUNING])
    (campaign,) = freeze(folder := Folder(tmp_path), study, [Sources()], 1)
    verdict = Verdict(rule="prune", step=1, evidence="", cause=StopCause.PRUNED)
    first, later = candidates(0, 2), candidates(1, 2)
    audits = [Audit(status=Status.DONE, score=score, steps=9, extra_seconds=1) for score in (1, 7)]
    runs = [ended(each, 5, metrics={"amplitude": 1}) for each in first]
    runs += [ended(each, verdict=verdict, steps=1, audit=audit) for each, audit in zip(later, audits, strict=True)]
    Writer(campaign.journal_path).append(Entry(planned=first), Entry(planned=later), *(Entry(ended=r) for r in runs))
    assert (row_of(folder)["pruned"], row_of(folder)["good_runs_lost"]) == (2, 1)
