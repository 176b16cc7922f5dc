"""Untidy solvers and failing machines, in whole campaigns on real Dragon."""

import os
import shutil

import numpy as np
import pytest

import pipeline
from pipeline.records.folder import Folder
from tests.support import ROOT, SOLVERS, Command, journalled, require, rows, run, sets, summary, wait_until

pytestmark = pytest.mark.dragon

UNTIDY = SOLVERS / "untidy.toml"


class TestOneJob:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, tmp_path_factory):
        modes = ["folds", "timed", "learns", "infeasible", "largest", "dies_quietly"]
        rules = "[{}, {late={metric='size', above=9, warmup=5}}, {poor={metric='fit', median=2}}]"
        settings = [f"sweep.parameters.mode={modes}", f"sweep.abort.rules={rules}"]
        return pipeline.run_sweep("local", UNTIDY, out=tmp_path_factory.mktemp("untidy"), overrides=settings)

    def campaign(self, results, mode, rule=None):
        for each in results.folder.campaigns.values():
            if (each.frozen.settings["parameters.mode"], next(iter(each.spec.abort.rules), None)) == (mode, rule):
                return each.result(), each.history().experiments

    @pytest.mark.parametrize(("mode", "steps"), [("folds", [90, 62]), ("timed", [100, 900])])
    def test_cost_follows_the_work_done(self, results, mode, steps):
        assert [run.steps for run in self.campaign(results, mode)[1][:2]] == steps

    @pytest.mark.parametrize(
        ("mode", "rule", "words"), [("timed", "late", "inside the warm-up"), ("learns", "poor", 'goal = "maximize"')]
    )
    def test_a_rule_that_cannot_do_its_job_stops_the_campaign_after_one_round(self, results, mode, rule, words):
        result, runs = self.campaign(results, mode, rule)
        assert (result.status, result.champion, len(runs), words in result.reason) == ("failed", None, 2, True)

    def test_the_search_goes_on_after_a_round_of_infinite_scores(self, results):
        result, _ = self.campaign(results, "infeasible")
        assert (result.status, result.counts) == ("done", {"done": 2, "aborted": 0, "failed": 2})

    def test_the_largest_float_is_a_score_like_any_other(self, results):
        assert self.campaign(results, "largest")[0].champion.score == np.finfo(float).max
        assert (results.folder.path / "report.html").exists()

    def test_a_champion_that_died_quietly_is_pointed_out(self, results):
        caveats = results.summary["comparison"]["caveats"]
        assert any("dies_quietly" in text and "after 3 steps against 50" in text for text in caveats)


def test_an_outage_burns_no_run_and_failed_runs_can_be_retried(tmp_path):
    down, tangled = tmp_path / "down", tmp_path / "tangled"
    here = {"cwd": tmp_path, "env": {"DOWN": str(down), "TANGLED": str(tangled)}}
    settings = sets("parameters.mode=licensed", "campaign.planner=bayes", "campaign.candidates=4", "campaign.rounds=6")
    whole, cut = (["pipeline.sweep", "local", UNTIDY, "--out", name, *settings] for name in ("whole", "cut"))
    tangled.touch()
    run(*whole, **here)
    assert journalled(tmp_path / "whole", '{"control"') == 1
    with Command(*cut, **here) as command:
        wait_until(lambda: journalled(tmp_path / "cut") >= 8)
        down.touch()
        assert (command.finish().code, "stopped for an outage" in command.output) == (1, True)
    stopped = summary(tmp_path / "cut")["main"]
    assert (stopped["status"], len(stopped["history"]) <= 4) == ("incomplete", True)
    assert pipeline.load_results(tmp_path / "cut").output("main")["x"] == stopped["champion"]["params"]["x"]
    down.unlink()
    run(*cut, **here)
    outcomes = [
        [(row["status"], row["param.x"]) for row in rows(tmp_path / name / "experiments.csv")]
        for name in ("whole", "cut")
    ]
    assert outcomes[0] == outcomes[1] and ("failed", "0.9") in outcomes[1]
    tangled.unlink()
    run(*cut, "--retry-failed", **here)
    assert summary(tmp_path / "cut")["main"]["counts"] == {"done": 24, "aborted": 0, "failed": 0}
    assert journalled(tmp_path / "cut", '"status":"done"') - journalled(tmp_path / "cut", '{"control"') <= 24


def test_openfoam_converges_sooner_with_the_champions_relaxation_factors(tmp_path, out):
    require("simpleFoam", "mpirun")
    study = shutil.copytree(ROOT / "examples" / "openfoam", tmp_path / "example") / "study.toml"
    environment = {"WM_PROJECT_DIR": os.environ.get("WM_PROJECT_DIR", "/usr/share/openfoam")}
    run("pipeline.sweep", "local", study, "--out", out, cwd=tmp_path, env=environment)
    history = Folder(out).campaigns["main"].history()
    usual, champion = history.experiments[0], history.champion
    assert champion.score == champion.steps < usual.score / 2
    aborted = [run for run in history.experiments if run.status != "done"]
    assert aborted and all(run.verdict and run.steps < 50 for run in aborted)
    log = (out / "campaigns/main/runs" / champion.id / "output.log").read_text()
    assert (log.count("Creating block mesh from"), log.count("nProcs : 2")) == (1, 1)
    assert f"converged in {champion.steps} iterations" in log


def test_openfoam_finds_a_front_of_diffusers_with_attached_flow(tmp_path, out):
    require("simpleFoam")
    study = shutil.copytree(ROOT / "examples" / "openfoam", tmp_path / "example") / "diffuser.toml"
    environment = {"WM_PROJECT_DIR": os.environ.get("WM_PROJECT_DIR", "/usr/share/openfoam")}
    # An even one, one with more recovery, one that both beat, and one whose flow separates.
    shapes = ", ".join(f"{{height={h}, length={n}}}" for h, n in [(1.7, 6), (2, 8), (1.7, 14), (3, 14)])
    settings = sets(f"campaign.start=[{shapes}]", "campaign.candidates=4", "campaign.rounds=1", "campaign.confirm=0")
    run("pipeline.campaign", study, "--out", out, *settings, cwd=tmp_path, env=environment)
    campaign = Folder(out).campaigns["main"]
    history = campaign.history()
    assert [each.id for each in history.front] == ["it0-e1", "it0-e0"]
    assert history.not_feasible == {"it0-e3"} and history.result_of("it0-e3").score > history.champion.score
    assert all(np.load(campaign.outputs.path(each.id))["outlet_profile"].shape == (20,) for each in history.front)
