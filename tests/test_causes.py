"""Runs that diverged and runs that were pruned are kept apart, wherever they are stored, counted or shown."""

import json

import pytest

import pipeline
from pipeline.analysis.promise import count_audits
from pipeline.campaign.outage import Actions, OutageTest
from pipeline.cli import main
from pipeline.driver.prior import EarlierResults
from pipeline.driver.prior_table import read_table
from pipeline.llm.planner import _messages
from pipeline.records import prior
from pipeline.records.experiment import Audit, Status, Verdict
from pipeline.records.folder import Folder
from pipeline.records.journal import Entry, Writer
from pipeline.rules import Lessons, Watch
from pipeline.study.abort import Abort
from tests.simulated_nodes import campaign_in
from tests.support import ROOT, candidates, ended, history_of, rows, spec


def stopped(candidate, cause, **fields):
    return ended(candidate, verdict=Verdict(rule="mine", step=3, evidence="", cause=cause), reports=3, **fields)


@pytest.mark.parametrize("name", ["format1", "format2", "format3"])
def test_stored_runs_get_their_cause_on_reading(name):
    stored = ROOT / "tests" / "stored" / name
    results = pipeline.load_results(stored)
    assert {(row["status"] == "aborted", row["cause"]) for row in results.experiments} <= {
        (True, "diverged"),
        (False, None),
    }
    assert all(each["causes"]["diverged"] == each["counts"]["aborted"] for each in results.summary["campaigns"])
    for campaign in Folder(stored).campaigns.values():
        if name := campaign.frozen.sources.prior:
            assert prior.encode(campaign.history().prior)[0] == name


@pytest.mark.parametrize(
    ("rule", "cause"), [({"stall": 1}, "pruned"), ({"median": 1}, "pruned"), ({"above": 1}, "diverged")]
)
def test_a_verdict_without_a_cause_gets_that_of_its_kind_of_rule(rule, cause):
    watch = Watch(Abort(rules={"mine": {"metric": "m", **rule}}), Lessons({"mine": {0: ([1, 9], [0, 0])}}))
    verdict = watch.judge(1, {"m": 5}) or watch.judge(2, {"m": 5})
    assert Verdict.model_validate_json(verdict.model_dump_json(exclude={"cause"})).cause == verdict.cause == cause


@pytest.mark.parametrize(("rule", "cause"), [("judge", "judge"), ("manual", "manual"), ("text", "diverged")])
def test_quoted_words_do_not_decide_a_cause(rule, cause):
    assert Verdict(rule=rule, step=1, evidence="printed 'it has not improved on 1 since step 2'").cause == cause


def test_the_tables_accounts_and_earlier_results_keep_the_causes_apart(out, capsys):
    campaign, planned = campaign_in(out), candidates(0, 4)
    causes = ["diverged", "pruned", "pruned"]
    runs = [stopped(each, cause, seconds=1, core_seconds=3600) for each, cause in zip(planned, causes, strict=False)]
    runs.append(ended(planned[3], 1.0, metrics={"size": 1}))
    Writer(campaign.journal_path).append(Entry(planned=planned), *(Entry(ended=run) for run in runs))
    for command in ("report", "status"):
        main([command, str(out)])
        assert "done diverged pruned failed" in " ".join(capsys.readouterr().out.split())
    assert [row["cause"] for row in rows(out / "experiments.csv")] == [*causes, ""]
    assert "<th><button>pruned</button></th>" in (out / "report.html").read_text()
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["cost"]["core_hours"]["stopped_early"], summary["cost"]["core_hours"]["pruned"]) == (1, 2)
    assert summary["campaigns"][0]["causes"] == {"diverged": 1, "pruned": 2, "converged": 0, "judge": 0, "manual": 0}
    for source in (out, out / "experiments.csv"):
        name, content = EarlierResults(out).frozen(spec(campaign={"prior": str(source)}))
        (out / name).write_bytes(content)
        assert [run.cause for run in prior.read(out / name)] == [*causes, None]


def test_a_table_says_pruned_in_its_state_or_in_place_of_a_score(tmp_path):
    (path := tmp_path / "trials.csv").write_text("x,value,state\n0.1,3,TrialState.PRUNED\n0.2,pruned,\n0.3,unstable,\n")
    results = read_table(path, spec().parameters)
    assert [(run.status, run.cause) for run in results] == [
        ("aborted", each) for each in ("pruned", "pruned", "diverged")
    ]


def test_the_model_is_told_that_a_pruned_run_did_not_diverge():
    runs = [stopped(each, cause) for each, cause in zip(candidates(0, 2), ("diverged", "pruned"), strict=True)]
    task, *_, question = _messages(spec(), runs, {}, 1)
    assert [list(run)[-1] for run in json.loads(question["content"])["runs"]] == ["diverged", "pruned"]
    assert "had not diverged" in task["content"]


def test_a_line_that_prunes_is_no_sign_of_an_outage():
    run, actions = stopped(candidates(0, 1)[0], "pruned"), Actions()
    OutageTest(Abort(rules={"mine": {"text": "slow", "action": "prune"}})).run_ended(run, actions)
    assert actions.final == [run]


@pytest.mark.parametrize(("cause", "score", "false"), [("pruned", 1, 0), ("pruned", 3, 1), ("diverged", 1, 1)])
def test_a_pruned_run_was_wrongly_stopped_only_if_it_would_have_won(cause, score, false):
    audit = Audit(status=Status.DONE, score=score, steps=9, extra_seconds=1)
    runs = [stopped(candidates(1, 1)[0], cause, audit=audit)]
    assert count_audits(runs, None, history_of(spec(), [2]))["false_aborts"] == false
