"""`run_sweep` with a dict for its study, on a site whose jobs are quick ones, and the functions in real keepers."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from parsl.providers import LocalProvider

import pipeline
from pipeline.api.studies import study_from
from pipeline.cli import main
from pipeline.cli.rerun import study_of_one
from pipeline.driver.freeze import freeze
from pipeline.driver.preflight import inspect
from pipeline.errors import InputError
from pipeline.planners.planning import Planning
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Status
from pipeline.records.folder import Folder
from pipeline.study.site import load_site
from tests import quick_job
from tests.support import ROOT
from tests.test_manual import page, write_files
from tests.test_sending import defined, study_with

SOLVER = "GAIN = 2\ndef function(params, report):\n    return GAIN * params['x']"
SEARCH = {"rounds": 1, "candidates": 2, "confirm": 0}


def quick_study(cell=SOLVER, **tables):
    study = study_with(defined(cell), campaign=SEARCH, **tables)
    study["parameters"]["mode"] = "<b>quick</b>"
    study["experiment"]["preload"] = False  # This saves the time of a trial import.
    return study


def quick_site():
    def provider(site):
        return LocalProvider(worker_init=quick_job.WORKER_INIT)

    return load_site("local").with_options(provider=provider)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_same_call_resumes_and_an_edit_needs_amending(tmp_path):
    site, out = quick_site(), tmp_path / "runs" / "function"
    assert len(pipeline.run_sweep(site, quick_study()).experiments) == 2
    assert len(pipeline.run_sweep(site, quick_study("\n\n" + SOLVER)).experiments) == 2
    assert len(Folder(out).jobs()) == 1
    assert json.loads((out / "sweep.json").read_text())["format"] == 6

    edited = quick_study(SOLVER.replace("2", "3"))
    advice = r"function has changed, in what it uses \(GAIN\)\. Add amend=True .* another out=\. Without out=, all"
    with pytest.raises(InputError, match=advice):
        pipeline.run_sweep(site, edited)
    pipeline.run_sweep(site, edited, amend=True)
    (amendment,) = Folder(out).campaigns["main"].frozen.amendments
    assert amendment.changes_solver

    moved = shutil.move(out, tmp_path / "moved")
    results = pipeline.run_sweep(site, moved, overrides={"campaign": {"rounds": np.int64(4)}})
    assert len(results.history) == 4 and len(Folder(moved).campaigns["main"].frozen.amendments) == 1


def test_results_are_loaded_and_reported_without_unpickling_and_display_text_as_text(out, monkeypatch):
    rules = {f"<i>{name}": {"function": defined("function = lambda trace: False")} for name in "ab"}
    sweep = {"abort.rules": [{name: rule} for name, rule in rules.items()], "parameters.mode": ["<b>quick</b>"]}
    pipeline.run_sweep(quick_site(), quick_study(sweep=sweep), out=out)
    monkeypatch.setattr(pickle, "loads", None)
    assert main(["report", str(out)]) == 0
    html = pipeline.load_results(out)._repr_html_()
    assert "&lt;b&gt;quick" in html and "<b>" not in html and "<i>" not in html
    assert html.index("The best score") < html.index("<table>")


def frozen(study, tmp_path, out):
    loaded, _ = study_from(study, (), tmp_path)
    campaigns = freeze(Folder(out), loaded, inspect(loaded), 1)
    for stored in loaded.functions.values():
        stored.path.unlink()
    return campaigns


def test_a_score_function_a_rule_and_a_planner_come_from_the_output_folder(tmp_path, out, execute):
    planner = """
class function:
    def __init__(self, study): pass
    def propose(self, history, count, rng): return [{"x": 0.25}] * count
"""
    study = {
        "experiment": {
            "command": "echo size {x}",
            "patterns": [r"size (?P<size>\S+)"],
            "score": lambda folder, trace: 10 * trace[-1]["size"],
            "preload": False,
        },
        "parameters": {"x": {"low": 0, "high": 1}},
        "campaign": {"planner": defined(planner)},
        "abort": {"rules": {"large": {"function": lambda trace: trace[-1]["size"] > 0.6 and "too large"}}},
    }
    loaded, _ = study_from(study, (), tmp_path)
    spec, sources = loaded.points[0].spec, inspect(loaded)[0]
    small, large = (execute(spec, tmp_path, out / str(x), {"x": x}, sources=sources).outcome for x in (0.5, 0.7))
    assert (small.score, large.status) == (5, Status.ABORTED) and "too large" in large.reason
    (campaign,) = frozen(study, tmp_path, out)
    planning = Planning(campaign.spec, tmp_path, stored=campaign.functions)
    assert [each.params for each in planning.next(campaign.history(), 1, 1)] == [{"x": 0.25}]


def test_a_rerun_runs_the_stored_function(tmp_path, out, execute):
    (campaign,) = frozen(study_with(defined(SOLVER), campaign=SEARCH), tmp_path, out)
    quick_job.run_round(campaign)
    again = study_of_one(campaign, campaign.history().champion)
    ran = execute(again.points[0].spec, tmp_path, out / "again", {"x": 0.5}, sources=inspect(again)[0])
    assert ran.outcome.score == 1
    shutil.rmtree(out / "inputs")
    with pytest.raises(InputError, match=r"is missing\. Run its cell again"):
        inspect(again)


def test_swept_functions_get_a_campaign_each(tmp_path, out):
    functions = [defined(f"function = lambda params, report: {score}") for score in (1, 2)]
    study = quick_study(sweep={"experiment.function": (*functions,)})
    campaigns = frozen(study, tmp_path, out)
    assert [each.id for each in campaigns] == ["function-lambda", "function-lambda_2"]
    assert len({stored.path for each in campaigns for stored in each.functions.values()}) == 2


def test_a_folder_without_such_functions_keeps_its_format(tmp_path, out):
    study, _ = study_from(study_with("solver.py:run"), (), tmp_path)
    freeze(Folder(out), study, [Sources()], 1)
    assert (study.name, Folder(out).manifest.format) == ("solver-run", 5)


def test_the_manuals_cell_is_a_study_whose_function_runs(tmp_path, out, execute):
    write_files(page("python"), tmp_path)
    cell = (tmp_path / "notebook.py").read_text().split("results =")[0]
    study, _ = study_from(defined(cell, "study"), (), tmp_path)
    ran = execute(study.points[0].spec, tmp_path, out, {"dt": 0.4}, sources=inspect(study)[0])
    assert (study.name, ran.outcome.score) == ("diffuse", pytest.approx(0.44, abs=0.01))


def test_a_function_with_the_wrong_arguments_is_refused_before_any_job(out):
    with pytest.raises(InputError, match=r"must take the arguments \(params, report\)"):
        pipeline.run_sweep("local", study_with(lambda params: 1), out=out)
    assert not out.exists()


def test_numpy_tuples_ranges_and_paths_are_plain_values(tmp_path):
    parameters = {
        "x": {"low": np.float32(0.1), "high": np.array(2), "log": np.True_},
        "n": {"choices": np.array([1, 2])},
        "mesh": Path("a/b"),
        "shape": (3, 4),
    }
    study = study_with("a.py:b", parameters=parameters, sweep={"campaign.seed": range(2)})
    overrides = {"campaign": {"rounds": np.int8(3)}, "parameters.n": {"choices": ("a", np.str_("b"))}}
    points = study_from(study, overrides, tmp_path)[0].points
    given = points[0].spec.model_dump(exclude_defaults=True)
    assert given["parameters"] == {
        "x": {"low": 0.1, "high": 2, "log": True},
        "n": {"choices": ["a", "b"]},
        "mesh": {"value": "a/b"},
        "shape": {"value": [3, 4]},
    }
    assert [(each.spec.campaign.seed, each.spec.campaign.rounds) for each in points] == [(0, 3), (1, 3)]
    assert "campaign" not in study and isinstance(study["parameters"]["n"]["choices"], np.ndarray)


@pytest.mark.parametrize(
    ("arguments", "keywords", "words"),
    [
        ((), {}, "missing a required argument: 'site'; expected run_sweep"),
        (({"experiment": {}},), {}, r"site = \{'experiment': \{\}\} .* The study comes second"),
        (("local", len), {}, "study = <built-in function len> .*expected a dict, or the path"),
        (("local", None, "out"), {}, "too many positional arguments"),
        (("local",), {"overides": None}, "unknown keyword 'overides'. Did you mean 'overrides'"),
        (("local",), {"out": 5}, r"out = 5 \(of type int\): expected the path of a folder"),
        (("local",), {"amend": "no"}, "amend = 'no' .*True or False"),
        (("local",), {"overrides": [("a", 1)]}, r"overrides = \[\('a', 1\)\] .*expected a dict such as"),
        (("local",), {"overrides": {3: 1}}, "a key of the study = 3 .*a text"),
        (("local",), {"overrides": "rounds"}, "overrides='rounds': expected KEY=VALUE"),
        (("local",), {"overrides": {"campaign.rounds": len}}, "campaign.rounds = .*Only experiment.function"),
        (("local",), {"overrides": {"sweep.campaign.seed": {1, 2}}}, r"seed = \{1, 2\} \(of type set\): expected"),
        (("local",), {"cores_per_node": [2]}, r"cores_per_node = \[2\]"),
        (("local", {"experiment": {"function": 5}, "parameters": 5}), {}, "study: experiment.function = 5"),
        (("local", study_with("<python>:gone")), {}, "in Python the function itself"),
        (("polaris",), {}, "give account='PROJECT'"),
    ],
)
def test_a_slip_in_calling_run_sweep_is_explained(arguments, keywords, words, tmp_path):
    with pytest.raises(InputError, match=words):
        pipeline.run_sweep(*arguments, **keywords)
    assert not (tmp_path / "runs").exists()


def test_a_slip_in_asking_for_results_is_explained():
    results = pipeline.load_results(ROOT / "tests" / "stored" / "format3")
    for call, words in [
        (lambda: pipeline.load_results(None), "out = None .*output folder"),
        (lambda: pipeline.load_results(folder="x"), "unknown keyword 'folder'"),
        (lambda: results.traces(0), "campaign = 0 .*main"),
        (lambda: results.traces("main", 3), "experiments = 3 .*a list of ids"),
        (lambda: results.front(["main"]), r"campaign = \['main'\]"),
        (lambda: results.output(), "missing a required argument: 'campaign'"),
        (lambda: results.output("main", np.arange(2)), "experiment = array.*the id of a run"),
    ]:
        with pytest.raises(InputError, match=words):
            call()
    assert list(results.traces("main", "it0-e1")) == ["it0-e1"]
