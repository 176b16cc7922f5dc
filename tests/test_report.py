"""The page in headless Chromium, and the commands and API around a real sweep."""

import contextlib
import shlex
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import pipeline
from benchmarks.reports import simulated
from pipeline.records.experiment import Status
from pipeline.records.journal import Entry, Writer
from pipeline.report.gather import gather
from tests.support import ROOT, SOLVERS, Command, candidates, ended, require, run, sets, wait_until
from tests.test_answer import sweep_of

PLOTS = ["curves", "scores", "costs", "traces", "space", "timeline"]


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextlib.contextmanager
def opened(browser, out):
    """The page, which must draw everything without an error and without the network."""
    with browser.new_page() as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        page.goto((out / "report.html").as_uri())
        page.wait_for_selector("body[data-ready]", timeout=30_000)
        assert all(page.locator(f"#{name} svg").count() for name in PLOTS)
        yield page
        assert not problems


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
        assert page.inner_text("#answer") == demo.answer
        page.click("#campaigns th:text-is('score')")
        scores = list(map(float, page.locator("#campaigns td:nth-child(3)").all_inner_texts()))
        assert scores == sorted(scores, reverse=True)
        page.click("#campaigns td:text-is('threshold-10_seed-0')")
        assert "is above 10" in page.inner_text("#lost")
        assert "solution: 40 values, float64, from " in page.inner_text("#arrays")
        assert page.evaluate("document.getElementById('traces').data.at(-1).y.every(y => y > 10)")
        command = shlex.split(page.inner_text("#rerun"))
    assert "This matches the record" in run(*command[2:], cwd=tmp_path).output
    (again,) = pipeline.load_results(next(demo.folder.path.glob("reruns/*"))).experiments
    assert again["score"] == demo.campaigns[0]["score"]


def test_a_page_of_500_campaigns_stays_readable(browser, tmp_path):
    gather(simulated(tmp_path, [10.0**power for power in range(1, 26)], 20, 2, 3, 5))
    with opened(browser, tmp_path) as page:
        assert page.evaluate("document.getElementById('curves').data.length") <= 9
        assert page.evaluate("document.body.scrollHeight") < 2500
        page.fill("#filter", "seed-19")
        assert page.locator("#campaigns tbody tr:visible").count() == 25


@pytest.mark.parametrize("started", [False, True])
def test_a_users_text_stays_text_in_the_page_of_one_unfinished_campaign(browser, tmp_path, started):
    evil = "</script><img src=x onerror=alert(1)><a href='http://x'>{{7*7}}"
    folder = sweep_of(tmp_path, lambda *_: None, f'sweep.parameters.freq=[{{choices=["{evil}", "b"]}}]')
    planned = [candidate.model_copy(update={"params": {"freq": evil}}) for candidate in candidates(0, 3)]
    runs = [ended(planned[0], None, Status.FAILED, reason=f"{evil}\n{evil}"), ended(planned[1], -2.5)]
    if started:
        Writer(next(iter(folder.campaigns.values())).journal_path).append(
            Entry(planned=planned), *(Entry(ended=r) for r in runs)
        )
    gather(folder)
    with opened(browser, tmp_path) as page:
        assert page.locator("img, a[href*='//x'], svg a").count() == 0
        assert "onerror" in page.inner_text("#groups")
        assert (evil in page.inner_text("#lost")) == started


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
