"""The page, the commands and the API around a real sweep."""

import shlex

import pandas as pd
import pytest

import pipeline
from pipeline.records.experiment import Status
from tests.pages import chromium, follow_links, opened, series
from tests.support import ROOT, SOLVERS, Command, run, sets, wait_until


@pytest.fixture
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return pipeline.run_sweep("local", ROOT / "examples" / "overshoot.toml", out=tmp_path_factory.mktemp("demo"))


@pytest.mark.dragon
def test_a_tight_threshold_kills_the_demos_champion_and_a_loose_one_wastes_steps(demo):
    tight, right, loose = demo.summary["comparison"]["groups"]
    assert tight["score"]["mean"] + 1 < right["score"]["mean"]
    assert right["compute"]["mean"] < loose["compute"]["mean"] - 2000
    assert demo.summary["comparison"]["recommended"] == {"abort.threshold": 1e4}
    assert "abort.threshold = 10 " in demo.summary["comparison"]["warning"]


@pytest.mark.dragon
def test_results_are_ready_for_pandas_and_numpy(demo):
    frame = pd.DataFrame(demo.experiments)
    stored = pd.read_csv(demo.folder.path / "experiments.csv")
    pd.testing.assert_series_equal(frame["score"], stored["score"], rtol=1e-12)
    assert list(frame) == list(stored)
    best = demo.campaigns[-1]
    steps, residual = demo.traces(best["campaign"])[best["champion"]]["residual"]
    assert (steps[-1], residual.max() > 100, demo.output(best["campaign"])["solution"].shape) == (800, True, (40,))
    with pytest.raises(pipeline.InputError, match="Did you mean 'rounds'"):
        pipeline.run_sweep("local", overrides=["campaign.round=1"])


@pytest.mark.dragon
def test_the_page_answers_sorts_and_shows_a_command_that_reruns_the_champion(browser, demo, tmp_path):
    with opened(browser, demo.folder.path) as page:
        assert all(line.strip() in page.inner_text("#answer") for line in demo.answer.splitlines())
        page.click("#campaigns button:text-is('score')")
        scores = list(map(float, page.locator("#campaigns td:nth-child(5)").all_inner_texts()))
        assert scores == sorted(scores, reverse=True)
        page.click("#campaigns a:text-is('threshold-10_seed-0')")
        page.wait_for_selector("#title:has-text('threshold-10_seed-0')")
        assert follow_links(page) == set()  # The solver prints nothing.
        assert "is above 10" in page.inner_text("#lost")
        assert "solution: 40 values, float64, from " in page.inner_text("#arrays")
        assert min(series(page, "traces")["aborted"]["y"]) > 10
        command = shlex.split(page.inner_text("#rerun code"))
    assert "This matches the record" in run(*command[2:], cwd=tmp_path).output
    (again,) = pipeline.load_results(next(demo.folder.path.glob("reruns/*"))).experiments
    assert again["score"] == demo.campaigns[0]["score"]


@pytest.mark.dragon
def test_audits_measure_false_aborts_and_leave_the_course_alone(tmp_path):
    settings = [
        "sweep.abort.audit=[0, 1]",
        "campaign.planner=bayes",
        "campaign.rounds=2",
        "abort.threshold=1e3",
        "campaign.seed=0",
    ]
    results = pipeline.run_sweep("local", ROOT / "examples" / "overshoot.toml", out=tmp_path, overrides=settings)
    plain, audited = (campaign.history().experiments for campaign in results.folder.campaigns.values())
    course = {"params", "status", "score", "steps", "verdict", "metrics", "initial"}
    assert [each.model_dump(include=course) for each in plain] == [each.model_dump(include=course) for each in audited]
    assert [bool(each.audit) for each in audited] == [each.status is Status.ABORTED for each in plain]
    audit = results.summary["comparison"]["groups"][1]["audit"]
    assert 0 < audit["false_aborts"] == sum(each.audit.status is Status.DONE for each in audited if each.audit)


@pytest.mark.dragon
def test_a_running_sweep_can_be_watched_and_reported_on(tmp_path):
    out, settings = tmp_path / "out", sets("parameters.mode=creeps", "campaign.rounds=4", "campaign.start=[{x=0.9}]")
    with Command("pipeline.sweep", "local", SOLVERS / "moody.toml", "--out", out, *settings, cwd=tmp_path) as sweep:
        wait_until(lambda: list(out.glob("jobs/*/lease")))
        with Command("pipeline", "status", out, "--watch", cwd=tmp_path) as watch:
            assert "incomplete" in Command("pipeline", "report", out, cwd=tmp_path).finish().output
            assert (watch.finish().code, sweep.finish().code) == (0, 0)
    assert all(words in watch.output for words in ("running, step", "aborted: threshold", "best so far", "1 done."))
    assert "\x1b" not in watch.output
