"""Output folders that earlier versions wrote must open, whole. Never regenerate one; add another for a new format."""

import json
import shutil

import numpy as np
import pytest

import pipeline
from pipeline.cli import main
from pipeline.driver.freeze import freeze
from pipeline.driver.preflight import inspect
from pipeline.records.folder import Folder
from pipeline.study.load import load_study
from tests.support import ROOT, rows

DERIVED = shutil.ignore_patterns("*.csv", "summary.json", "result.json")


def within(old, new):
    """Whether everything in `old` is in `new`, which may have gained keys."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def with_interrupted_work(campaigns, stored):
    """The versions that wrote formats 1 and 2 left interrupted attempts out of a campaign's `core_seconds`."""
    if Folder(stored).manifest.format > 2:
        return campaigns
    for campaign in campaigns:
        journal = Folder(stored).campaigns[campaign.get("id") or campaign["campaign"]].journal()
        if lost := [entry.ended for entry in journal if entry.ended and entry.ended.status == "interrupted"]:
            cost = float(campaign["core_seconds"]) + sum(run.core_seconds for run in lost)
            campaign["core_seconds"] = pytest.approx(cost, abs=1e-4)
    return campaigns


def campaign_rows(folder):
    return [row | {"core_seconds": float(row["core_seconds"])} for row in rows(folder / "campaigns.csv")]


@pytest.mark.parametrize(
    ("name", "campaign", "run", "metric", "first_step", "array"),
    [
        ("format1", "threshold-50", "it0-e2", "amplitude", 5, "wave"),
        ("format2", "mode-licensed", "it0-e1", "size", 1, "x"),
        ("format3", "main", "it0-e1", "peak", 1, "rod"),
    ],
)
def test_a_stored_sweep_gives_its_results_again_from_its_journals(
    tmp_path, name, campaign, run, metric, first_step, array
):
    stored = ROOT / "tests" / "stored" / name
    out = shutil.copytree(stored, tmp_path / name, ignore=DERIVED)
    assert main(["report", str(out)]) == 0
    assert within(with_interrupted_work(campaign_rows(stored), stored), campaign_rows(out))
    for table in ("experiments.csv", "history.csv"):
        assert within(rows(stored / table), rows(out / table))

    campaigns = with_interrupted_work(json.loads((stored / "summary.json").read_text())["campaigns"], stored)
    for folder in (stored, out):
        results = pipeline.load_results(folder)
        assert within(campaigns, results.summary["campaigns"])
        steps, values = results.traces(campaign)[run][metric]
        assert steps[0] == first_step and len(values) == len(steps)
        assert results.output(campaign)[array].any()


def test_a_sweep_of_format_1_that_stopped_in_mid_round_gives_its_champions_output_and_resumes(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "stored" / "format1", tmp_path / "out")
    home, wave = out / "campaigns" / "threshold-50", pipeline.load_results(out).output("threshold-50")["wave"]
    (home / "staged").mkdir()
    (home / "champion.npz").rename(home / "staged" / "it1-e0.npz")
    np.savez(home / "champion.npz", wave=[0])
    assert np.array_equal(pipeline.load_results(out).output("threshold-50")["wave"], wave)
    study = load_study(None, ["campaign.rounds=4"])
    campaigns = freeze(Folder(out), study, inspect(study), 4)
    assert [(each.result().status, each.history().planned) for each in campaigns] == [("incomplete", 18)] * 4
    assert np.array_equal(pipeline.load_results(out).output("threshold-50")["wave"], wave)
    assert np.array_equal(np.load(home / "champion.npz")["wave"], wave)


def test_a_sweep_of_format_3_keeps_its_accounts_amendments_and_earlier_results():
    stored = ROOT / "tests" / "stored" / "format3"
    results, history = pipeline.load_results(stored), Folder(stored).campaigns["main"].history()
    assert results.cost["node_hours"] == pytest.approx(
        json.loads((stored / "summary.json").read_text())["cost"]["node_hours"] | {"pruned": 0, "confirming": 0}
    )
    assert (len(history.prior), len(history.amendments), len(history.barred)) == (3, 1, 2)
    assert history.experiments[0].resumed_steps > 0


def test_a_sweep_of_format_4_keeps_its_causes_and_what_it_had_learnt(tmp_path):
    stored = ROOT / "tests" / "stored" / "format4"
    out = shutil.copytree(stored, tmp_path / "out", ignore=DERIVED)
    assert main(["report", str(out)]) == 0
    assert within(rows(stored / "experiments.csv"), runs := rows(out / "experiments.csv"))
    assert {"diverged", "pruned", "converged"} <= {run["cause"] for run in runs}
    (before,), (after,) = (json.loads((each / "summary.json").read_text())["campaigns"] for each in (stored, out))
    assert within(before["champion"], after["champion"]) and after["causes"] == before["causes"]
    assert after["pruning"]["better"] == "lower" and after["threshold"]["value"] > 0


@pytest.mark.parametrize("name", ["format5", "format5-front"])
def test_a_sweep_of_format_5_gives_its_confirmed_score_or_its_front_again(tmp_path, name):
    stored = ROOT / "tests" / "stored" / name
    out = shutil.copytree(stored, tmp_path / "out", ignore=DERIVED)
    assert main(["report", str(out)]) == 0
    for table in ("experiments.csv", "history.csv"):
        assert within(rows(stored / table), rows(out / table))
    (before,), (after,) = (json.loads((each / "summary.json").read_text())["campaigns"] for each in (stored, out))
    assert within(before["champion"], after["champion"]) and after["front"] == before["front"]
    assert pipeline.load_results(out).output("main")["shape"].any()


def test_a_sweep_of_format_5_keeps_the_arrays_of_its_whole_front():
    results = pipeline.load_results(ROOT / "tests" / "stored" / "format5-front")
    front = results.front("main")
    assert len(front) == 4
    for run in front:
        assert results.output("main", run["experiment"])["shape"][-1] == pytest.approx(run["output.sag"])


def test_a_sweep_of_format_6_opens_without_its_notebook(tmp_path):
    stored = ROOT / "tests" / "stored" / "format6"
    out = shutil.copytree(stored, tmp_path / "out", ignore=DERIVED)
    assert main(["report", str(out)]) == 0
    assert within(rows(stored / "experiments.csv"), rows(out / "experiments.csv"))
    results = pipeline.load_results(out)
    assert (results.summary["found"][0]["params"], results.output("main")["rod"].shape) == ({"dt": 0.525}, (16,))
    assert Folder(out).campaigns["main"].functions["<python>:diffuse"].path.is_file()
