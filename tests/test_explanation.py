"""Where the solver is stable and which parameters matter, on records written here."""

import json

import numpy as np
import pytest

import pipeline
from benchmarks import stability as benchmark
from pipeline.analysis.explanation.stability import stability_of
from pipeline.analysis.growth import growth_of
from pipeline.cli import main
from pipeline.driver.freeze import freeze
from pipeline.records.campaign import Sources
from pipeline.records.curve import Curve
from pipeline.records.experiment import Audit, Candidate, Verdict
from pipeline.records.folder import Folder
from pipeline.records.journal import Entry, Writer
from pipeline.records.trace import TraceBuilder
from pipeline.rules import Watch
from pipeline.study.abort import Abort
from pipeline.study.load import load_study
from tests.support import REFERENCE, candidates, ended

STUDY = """
[experiment]
command = "true"
patterns = ['(?P<score>.+) (?P<size>.+)']
[campaign]
rounds = 1
confirm = 0
[abort]
metric = "size"
threshold = 1e6
[parameters]
"""
CALM, BLOWING_UP, OVERSHOOTING = [1, 0.5, 0.1], [1, 1e4, 1e84], [1, 500, 0.1]
UNIT = "{ low = 0, high = 1 }"


def sweep_of(tmp_path, parameters, points, sizes, *settings, score=lambda _: 1.0):
    """Every campaign runs the same points under its own rules."""
    (path := tmp_path / "study.toml").write_text(STUDY + "\n".join(f"{k} = {v}" for k, v in parameters.items()))
    study = load_study(path, [f"campaign.candidates={len(points)}", *settings])
    for campaign in freeze(folder := Folder(tmp_path / "out"), study, [Sources()] * len(study.points), 1):
        planned = [
            Candidate(round=0, index=index, params=campaign.spec.completed(point), proposer="test")
            for index, point in enumerate(points)
        ]
        entries, traces = [Entry(planned=planned)], []
        for candidate in planned:
            watch, trace = Watch(campaign.spec.abort), TraceBuilder()
            for step, size in enumerate(sizes(candidate.params), 1):
                trace.add(step, {"size": size})
                if verdict := watch.judge(step, {"size": size}):
                    break
            seen = {"initial": {"size": 1}, "metrics": {"size": size}, "steps": step, "reports": step}
            run = ended(candidate, None if verdict else score(candidate.params), verdict=verdict, **seen)
            entries.append(Entry(ended=run))
            traces.append(trace.build(candidate.id))
        Writer(campaign.traces_path).append(*traces)
        Writer(campaign.journal_path).append(*entries)
    return pipeline.load_results(folder.path)


def stable_if(test):
    return lambda params: CALM if test(params) else BLOWING_UP


def along(values):
    return [{"x": value} for value in values]


def scattered(names, count):
    return [dict(zip(names, row, strict=True)) for row in np.random.default_rng(1).random((count, len(names))).tolist()]


def stopped(rule, cause):
    return {"verdict": Verdict(rule=rule, step=1, evidence="", cause=cause)}


@pytest.mark.parametrize(
    ("last", "fields", "expected"),
    [
        (0.1, {"score": 1}, "stable"),
        (20, {"score": 1}, "unknown"),
        (1e4, {"score": 1}, "unstable"),
        (0.1, {"score": 1, "initial": {"other": 1}, "metrics": {"other": 1e84}}, "unstable"),
        (0.1, {"score": 1, "initial": {"time": 1e-9}, "metrics": {"time": 1}}, "stable"),
        (0.5, stopped("prune", "pruned"), "stable"),
        (2, stopped("prune", "pruned"), "unknown"),
        (0.5, stopped("prune", "pruned") | {"curves": {"size": Curve(means=[0.1, 0.2, 0.4], length=2)}}, "unknown"),
        (60, stopped("threshold", "diverged"), "unstable"),
        (60, stopped("threshold", "diverged") | {"audit": Audit(status="done", steps=9, extra_seconds=1)}, "unknown"),
        (1, stopped("quiet", "diverged"), "unknown"),
        (60, stopped("manual", "manual"), "unknown"),
        (1, {"status": "failed", "reason": "killed by SIGKILL"}, "unknown"),
        (1, {"status": "failed", "reason": "the score is nan"}, "unstable"),
    ],
)
def test_what_one_run_says(last, fields, expected):
    abort = Abort(metric="size", threshold=50, rules={"quiet": {"silence_s": 5}})
    run = ended(candidates(0, 1)[0], **{"initial": {"size": 1}, "metrics": {"size": last}} | fields)
    assert stability_of(run, growth_of(run, abort.guarded), 0, abort) == expected


def test_one_parameters_edge_lies_between_the_runs_beside_it(tmp_path, capsys):
    parameters, points = {"x": "{ low = 1e-4, high = 1, log = true }"}, along([0.001, 0.004, 0.01, 0.0144, 0.03])
    results = sweep_of(tmp_path, parameters, points, stable_if(lambda p: p["x"] < 0.012), score=lambda p: p["x"])
    words = "stable for x below about 0.012 (the runs go down to 0.001)."
    assert words in results.explanation()["text"]
    edge = results.explanation()["stability"]["stretches"][0]["upper_edge"]
    assert 0.009 < edge["low"] < 0.01 < 0.014 < edge["high"] <= 0.0144
    assert edge["margin"] == pytest.approx(0.002)
    found = results.stability_map("x")
    shown = {x: chance for x, chance in zip(found["x_values"], found["chance"][0], strict=True) if chance is not None}
    assert 0.0005 < min(shown) < max(shown) < 0.05 and (shown[min(shown)], shown[max(shown)]) == (0, 1)
    main(["report", str(results.folder.path)])
    assert words in capsys.readouterr().out
    assert json.loads((results.folder.path / "summary.json").read_text())["explanations"] == [results.explanation()]


@pytest.mark.parametrize(
    ("parameter", "values", "stable", "words"),
    [
        ("{ low = 1, high = 9, integer = true }", range(1, 10), range(8), "stable for x up to about 7 ("),
        ("{ low = 1, high = 9 }", range(1, 10), (4, 5, 6), "stable for x from about 3.5 to about 6.5."),
        ("{ low = -9, high = 9 }", range(-5, 5), range(-2, 5), "stable for x above about -2.5 (the runs go up to 4)"),
        ("{ choices = ['a', 'b', 'c', 'd'] }", "acd", "ac", "stable for x = a or c, and unstable for d."),
        ("{ low = 1, high = 9 }", range(1, 4), range(9), "stable at the 3 points tried, so no edge"),
        ("{ low = 1, high = 9 }", range(1, 4), (), "unstable at the 3 points tried, so no stable region"),
        ("{ low = 1, high = 9 }", range(1, 10), (1, 3, 5, 7), "The runs do not show where the edge lies"),
    ],
)
def test_the_words_fit_the_parameter(tmp_path, parameter, values, stable, words):
    results = sweep_of(tmp_path, {"x": parameter}, along(values), stable_if(lambda p: p["x"] in stable))
    assert words in results.explanation()["text"]


def test_a_champion_that_blew_up_is_not_healthy(tmp_path):
    sizes, points = stable_if(lambda p: p["x"] < 0.5), along([0.1, 0.4, 0.6, 0.9])
    results = sweep_of(tmp_path, {"x": UNIT}, points, sizes, "abort.threshold=1e100", score=lambda p: p["x"])
    stability = results.explanation()["stability"]
    assert (stability["champion"], stability["anchor"]) == ("unstable", {"x": 0.4})
    assert "do not trust its score" in stability["text"]
    assert [warning["kind"] for warning in results.summary["found"][0]["warnings"]] == ["unstable"]
    assert "was blowing up when it ended" in results.answer


def test_a_study_that_searches_nothing_has_nothing_to_explain(tmp_path):
    study = load_study(REFERENCE, ["parameters.freq=1.0", "campaign.start=[]", "campaign.candidates=1"])
    freeze(Folder(tmp_path), study, [Sources()] * len(study.points), 1)
    with pytest.raises(pipeline.InputError, match="searches no parameter"):
        pipeline.load_results(tmp_path).explanation()


def test_growth_that_the_good_runs_share_is_sound(tmp_path):
    results = sweep_of(tmp_path, {"x": UNIT}, along([0.1, 0.4, 0.6, 0.9]), lambda p: [1, 1e4 + p["x"]])
    assert results.explanation()["stability"]["grounds"] == "none_unstable"


def test_a_tight_threshold_draws_no_edge_where_a_looser_one_shows_an_overshoot(tmp_path):
    def sizes(params):
        return OVERSHOOTING if params["x"] < 0.3 else CALM if params["x"] < 0.8 else BLOWING_UP

    points = along([0.1, 0.2, 0.4, 0.7, 0.9])
    results = sweep_of(tmp_path, {"x": UNIT}, points, sizes, "sweep.abort.threshold=[10, 1e6]")
    stability = results.explanation()["stability"]
    assert (stability["stable"], stability["unstable"]) == (4, 1)
    assert stability["stretches"][0]["lower_edge"] is None


def test_an_abort_is_doubted_also_where_the_looser_run_at_its_point_says_nothing(tmp_path):
    def sizes(params):
        return [1, 500, 20] if params["x"] == 0.1 else OVERSHOOTING

    results = sweep_of(tmp_path, {"x": UNIT}, along([0.1, 0.2, 0.4]), sizes, "sweep.abort.threshold=[10, 1e6]")
    stability = results.explanation()["stability"]
    assert (stability["stable"], stability["unstable"], stability["overshooting"]) == (2, 0, 1)


def test_a_map_holds_the_other_parameters_and_leaves_out_what_is_forbidden(tmp_path):
    points = [point for point in scattered("xyz", 110) if point["x"] - point["y"] <= 0.7]
    sizes, settings = stable_if(lambda p: p["x"] + p["y"] < 1), ["campaign.constraints=['x - y <= 0.7']"]
    results = sweep_of(
        tmp_path, dict.fromkeys("xyz", UNIT), points, sizes, *settings, score=lambda p: -abs(p["y"] - 0.4)
    )
    explanation = results.explanation()
    anchor = explanation["stability"]["anchor"]
    stretches = {each["parameter"]: each for each in explanation["stability"]["stretches"]}
    assert set(stretches) == {"x", "y"}
    assert stretches["x"]["upper_edge"]["low"] < 1 - anchor["y"] < stretches["x"]["upper_edge"]["high"]
    assert stretches["x"]["text"].startswith(f"With y = {anchor['y']:.3g} and z = {anchor['z']:.3g}, it is stable")

    found = results.stability_map("x", "y")
    assert found["held"] == {"z": anchor["z"]}
    assert found["chance"][0][-1] is None and found["chance"][4][4] < 0.05 < 0.95 < found["chance"][-4][-4]

    def named(importance):
        return {weight["parameter"] for weight in importance["weights"] if weight["matters"]}

    assert named(explanation["stability_importance"]) == {"x", "y"}
    assert named(explanation["objectives"][0]["importance"]) == {"y"}
    assert 0.3 < max(explanation["objectives"][0]["against"]["y"], key=lambda each: each["median"])["value"] < 0.5
    with pytest.raises(pipeline.InputError, match=r"y = 'x': expected another parameter .*: y, z, None"):
        results.stability_map("x", "x")


def test_repeats_of_a_few_points_are_too_few_runs(tmp_path):
    parameters, seeds = dict.fromkeys("xy", UNIT), "sweep.campaign.seed=[0, 1, 2, 3, 4]"
    results = sweep_of(tmp_path, parameters, scattered("xy", 8), lambda _: CALM, seeds, score=lambda p: p["x"])
    assert "too few runs to tell which parameters matter for the score" in results.explanation()["text"]
    assert results.stability_map("x", "y") is None


def test_each_problem_is_explained_by_itself(tmp_path):
    sizes, points = stable_if(lambda p: p["x"] < p["limit"]), along([0.1, 0.3, 0.5, 0.7])
    results = sweep_of(tmp_path, {"x": UNIT, "limit": 1}, points, sizes, "sweep.parameters.limit=[0.2, 0.6]")
    highs = [results.explanation(name)["stability"]["stretches"][0]["high"] for name in results.folder.campaigns]
    assert highs == pytest.approx([0.2, 0.6])
    with pytest.raises(pipeline.InputError, match="campaign = None"):
        results.explanation()


def test_the_edge_of_explicit_diffusion_is_found_in_the_planners_runs():
    tally = benchmark.measure("diffusion", seeds=2, rounds=8)
    assert tally.counts["held"] == 2 and max(tally.errors) < 0.2
    assert not tally.counts["false edges"] + tally.counts["stability: inert named"]


def test_pure_noise_explains_nothing():
    explanation = benchmark.explained(benchmark.searched(benchmark.CASES["noise"], seed=0, rounds=8))
    assert explanation["stability"]["grounds"] == "unpredictable"
    assert explanation["objectives"][0]["importance"]["grounds"] == "unpredictable"
