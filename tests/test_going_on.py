"""The commands that the warnings give, pasted into a shell."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import pipeline
from pipeline.analysis.headroom import bounds_reached
from pipeline.cli import main
from pipeline.driver.freeze import freeze
from pipeline.driver.stored_study import stored_study
from pipeline.errors import InputError
from pipeline.records.campaign import Sources
from pipeline.records.folder import Folder
from pipeline.study.load import parse_overrides
from pipeline.study.site import load_site
from pipeline.study.site_options import site_arguments
from tests.designs import design_sweep, scores
from tests.support import ROOT, run, sets, site_with, spec

SOLVER = """
def run(params, report):
    with open({ledger!r}, "a") as file:
        print(params["x"], params["n"], file=file)
    return params["scale"] * params["x"] - params["n"]
"""
STUDY = """
[experiment]
function = "solver.py:run"
[parameters]
x = { low = 0.01, high = 2, log = true }
n = { low = 4, high = 9, integer = true }
scale = 1
[campaign]
planner = "random"
candidates = 2
rounds = 5
confirm = 0
start = [{ x = 2, n = 4 }]
"""


def paste(command, cwd):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", command], cwd=cwd, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.dragon
def test_a_pasted_command_widens_the_study_and_pays_for_no_run_twice(tmp_path):
    home, ledger = tmp_path / "my study", tmp_path / "ledger"
    home.mkdir()
    (home / "solver.py").write_text(SOLVER.format(ledger=str(ledger)))
    (home / "study.toml").write_text(STUDY)
    site, out = site_with(home, "local", poll_s=0.2), home / "out"
    options = ["--out", "out", "--max-jobs", 3, *sets("campaign.rounds=1", "parameters.scale=3")]
    printed = run("pipeline.sweep", site.name, "study.toml", *options, cwd=home).output
    before = pipeline.load_results(out)
    (warning,) = before.summary["found"][0]["warnings"]
    assert warning["command"] in printed and "--max-jobs 3" in warning["command"]
    paste(warning["command"], cwd=tmp_path)
    after = pipeline.load_results(out)
    assert after.experiments[:2] == before.experiments
    assert len(after.experiments) == len(ledger.read_text().splitlines()) == 8
    parameters = after.folder.campaigns["main"].spec.parameters
    assert (parameters["x"].high, parameters["n"].low, parameters["scale"].value) == (20, 1, 3)


NOTEBOOK = """
import pipeline

weight = 3

def solve(params, report):
    return {"score": weight * params["x"]}

search = {"planner": "random", "candidates": 1, "rounds": 1, "confirm": 0, "start": [{"x": 2}]}
study = {"experiment": {"function": solve}, "parameters": {"x": {"low": 1, "high": 2}}, "campaign": search}
pipeline.run_sweep("local", study, out="out")
"""


@pytest.mark.dragon
def test_a_pasted_command_goes_on_with_a_study_that_was_a_dict(tmp_path):
    (script := tmp_path / "cell.py").write_text(NOTEBOOK)
    run("cell", cwd=tmp_path)
    script.unlink()
    (warning,) = pipeline.load_results(tmp_path / "out").summary["found"][0]["warnings"]
    paste(warning["command"], cwd=tmp_path.parent)
    runs = pipeline.load_results(tmp_path / "out").experiments
    assert [(each["score"] / each["param.x"], each["barred"]) for each in runs] == [(pytest.approx(3), None)] * 4


@pytest.mark.parametrize(
    ("table", "value", "wider"),
    [
        ({"low": -1, "high": 1}, 0.99, 2),
        ({"low": -1, "high": 1}, -1, -2),
        ({"low": 0, "high": 5}, 0, None),
        ({"low": -5, "high": 0}, 0, None),
        ({"low": 0.2, "high": 5}, 0.2, 0.02),
        ({"low": 0, "high": 1}, 1, None),
        ({"low": 0, "high": 0.9}, 0.9, 0.99),
        ({"low": 1e-12, "high": 1e-3, "log": True}, 1e-12, 1e-13),
        ({"low": 2, "high": 4, "log": True}, 4, 8),
        ({"low": 1, "high": 9, "integer": True}, 1, None),
        ({"low": 3, "high": 30, "integer": True}, 3, 1),
        ({"low": 16, "high": 512, "integer": True, "log": True}, 16, 1),
        ({"low": 4, "high": 20, "integer": True, "step": 4}, 20, 28),
        ({"low": 0.15, "high": 0.5, "step": 0.05}, 0.15, 0.05),
    ],
)
def test_a_wider_range_keeps_the_old_values_and_crosses_no_natural_limit(table, value, wider):
    (bound,) = bounds_reached(spec(parameters={"x": table}), {"x": value})
    assert bound.wider == wider
    if wider is not None:
        assert spec(parameters={"x": table | {bound.side: wider}}).parameters["x"].holds(value)


@pytest.mark.parametrize(
    ("table", "value"),
    [
        ({"low": 0, "high": 1}, 0.9),
        ({"low": 1e-6, "high": 1, "log": True}, 1e-4),
        ({"low": 1, "high": 2, "integer": True}, 2),
        ({"choices": [1, 2, 3]}, 3),
    ],
)
def test_other_values_are_on_no_bound(table, value):
    assert bounds_reached(spec(parameters={"x": table}), {"x": value}) == []


def test_a_sites_arguments_are_those_that_change_it(monkeypatch):
    monkeypatch.delenv("PIPELINE_ACCOUNT", raising=False)
    site = load_site("polaris").with_options(account="A", nodes=2).with_options(max_node_hours=2.5)
    assert site_arguments(site) == ["polaris", "--account", "A", "--nodes", "2", "--max-node-hours", "2.5"]
    assert site_arguments(site.with_options(poll_s=1.5)) is None


@pytest.mark.parametrize("out", sorted((ROOT / "tests" / "stored").iterdir()), ids=lambda path: path.name)
def test_a_stored_folder_gives_back_its_study(out):
    folder = Folder(out)
    assert [point.spec for point in stored_study(folder).points] == [each.spec for each in folder.campaigns.values()]


def test_a_command_for_an_odd_folder_amends_every_campaign_and_bars_nothing(tmp_path):
    out = tmp_path / "it's $HOME; *"
    settings = ["sweep.abort.threshold=[5, inf]", "parameters.freq={low=0.5, high=1.002}", "campaign.confirm=0"]
    design_sweep(out, lambda _: scores(1, 2, 3), *settings, "campaign.candidates=3", "campaign.start=[]")
    (warning,) = pipeline.load_results(out).summary["found"][0]["warnings"]
    words = paste(warning["command"].replace("python -m pipeline", "printf '%s\\n'", 1), tmp_path).splitlines()
    assert words == shlex.split(warning["command"])[3:] and words[:3] == ["sweep", "local", str(out)]
    study = stored_study(folder := Folder(out), parse_overrides(words[4:-1:2]))
    for campaign in freeze(folder, study, [Sources()] * 2, 1, amend=True):
        history = campaign.history()
        assert (len(history.experiments), history.barred, history.owed) == (3, {}, [])
        assert campaign.unfinished() and campaign.spec.parameters["freq"].high > 1.002
    assert list(folder.campaigns) == ["threshold-5", "threshold-inf"]
    again = freeze(folder, stored_study(folder, parse_overrides(words[4:-1:2])), [Sources()] * 2, 1, amend=True)
    assert [len(campaign.frozen.amendments) for campaign in again] == [1, 1]


def test_a_folder_refuses_a_change_to_what_it_sweeps(tmp_path, capsys):
    folder = design_sweep(tmp_path / "out", lambda _: scores(1), "sweep.campaign.seed=[0, 1]")
    for setting in ("campaign.seed=3", "sweep.abort.threshold=[1, 2]", "campaign={rounds=3}"):
        with pytest.raises(InputError, match="Give the study itself"):
            stored_study(folder, parse_overrides([setting]))
    assert main(["sweep", "local", str(tmp_path)]) == 2
    assert "not the output folder of a sweep" in capsys.readouterr().err
