"""Fronts in the results, and the comparison of settings by hypervolume."""

import base64
import gzip
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from pipeline.analysis.hypervolume import Box
from pipeline.cli import main
from pipeline.report.fronts import MAX_FRONT_ROWS
from pipeline.report.gather import gather
from pipeline.report.terminal import show_results
from tests.designs import CRASH, TWO_GOALS, design_sweep, points
from tests.support import rows, summary

PAIRED = [TWO_GOALS, "sweep.abort.threshold=[10, 100]", "sweep.campaign.seed=[0, 1, 2]"]


def test_a_front_is_in_the_summary_the_terminal_and_the_api_with_its_arrays(tmp_path, capsys):
    folder = design_sweep(tmp_path, lambda _: points((3, 30), (4, 5), (1, 10), has_output=True), TWO_GOALS)
    for index in (0, 2):
        (path := folder.campaigns["main"].outputs.path(f"it0-e{index}")).parent.mkdir(exist_ok=True)
        np.savez(path, field=[index])
    show_results(gather(folder))
    assert re.search(r"it0-e2 +1 +10 +freq=1.002\s+it0-e0 +3 +30 +freq=1\s", capsys.readouterr().out)
    results = pipeline.load_results(tmp_path)
    assert summary(tmp_path)["main"]["front"] == ["it0-e2", "it0-e0"]
    assert [(row["output.drag"], row["param.freq"]) for row in results.front("main")] == [(1, 1.002), (3, 1)]
    assert (results.output("main")["field"], results.output("main", "it0-e0")["field"]) == ([2], [0])
    with pytest.raises(pipeline.InputError, match=r"'it0-e1'.*it0-e2, it0-e0"):
        results.output("main", "it0-e1")
    assert results.summary["comparison"]["reference"]["point"] == pytest.approx({"drag": 3.2, "lift": 8})
    area = 2.2 * 2 + 0.2 * 20
    assert float(rows(tmp_path / "campaigns.csv")[0]["hypervolume"]) == pytest.approx(area / (2.2 * 22))


def test_of_a_long_front_the_terminal_shows_both_ends(tmp_path, capsys):
    show_results(gather(design_sweep(tmp_path, lambda _: points(*((n, n) for n in range(100))), TWO_GOALS)))
    shown = re.findall(r"^ ?it0-e(\d+) ", capsys.readouterr().out, re.MULTILINE)
    assert (len(shown), shown[0], shown[-1]) == (MAX_FRONT_ROWS, "0", "99")


@pytest.mark.parametrize("unit", [1, 1e-150, 1e150])
@pytest.mark.parametrize("wild", [[], [(0.9, -1e9)]], ids=["tame", "wild"])
def test_the_fuller_front_wins_whatever_the_units_and_despite_a_wild_run(tmp_path, unit, wild):
    def runs_for(spec):
        poor = [(0.95, 1), (3, 1.5), (5, 2), *wild]  # It is better in the first objective.
        pairs = poor if spec.abort.threshold == 10 else [(1, 1), (2, 4), (4, 5), *[(9, 0)] * len(wild)]
        return points(*((drag + spec.campaign.seed / 100, lift * unit) for drag, lift in pairs))

    comparison = gather(design_sweep(tmp_path, runs_for, *PAIRED)).comparison
    assert comparison["recommended"] == {"abort.threshold": 100}
    assert "had a larger hypervolume than abort.threshold = 10" in comparison["answer"]
    assert comparison["reference"]["runs_beyond"] == 3 * len(wild)


VALUES = st.floats(-1e300, 1e300, allow_subnormal=False)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=8))
def test_a_hypervolume_is_a_share_that_no_further_run_lowers(front):
    box = Box.around(front)
    assert 0 <= box.hypervolume(front[1:]) <= box.hypervolume(front) + 1e-12 <= 1 + 1e-9
    assert box.hypervolume([box.ideal]) == 1


def test_the_ends_of_a_front_and_a_distant_part_of_it_count():
    front = [(n / 100, -n) for n in range(6)] + [(50 + n / 100, -9 - n) for n in range(4)]
    box = Box.around(front)
    assert all(box.hypervolume([each for each in front if each != point]) < box.hypervolume(front) for point in front)


def test_a_campaign_without_a_front_has_no_hypervolume_and_loses(tmp_path):
    def runs_for(spec):
        return [{"peak": 50}] if spec.abort.threshold == 10 else points((1, 1))

    comparison = gather(design_sweep(tmp_path, runs_for, *PAIRED)).comparison
    assert [group["hypervolume"]["mean"] for group in comparison["groups"]] == [0, 1]
    assert "found fronts where abort.threshold = 10 found none" in comparison["answer"]


@pytest.mark.parametrize(
    "swept",
    [
        'sweep.experiment.goal.lift=["minimize", "maximize"]',
        'sweep.experiment.goal=["minimize", {drag="minimize", lift="maximize"}]',
        'sweep.campaign.constraints=[["lift <= 15"], []]',
    ],
)
def test_another_goal_or_constraint_makes_another_problem(tmp_path, capsys, swept):
    show_results(
        gathered := gather(design_sweep(tmp_path, lambda _: [*points((1, 10), (3, 30)), CRASH], TWO_GOALS, swept))
    )
    assert "makes a different problem" in capsys.readouterr().out
    assert gathered.comparison["reference"] is None and gathered.comparison["decisions"][1]["reference"]


def test_a_rule_that_spares_the_champion_can_still_harm_the_front(tmp_path, capsys):
    def runs_for(spec):
        return [*points((1, 10)), *(points((3, 30), peak=50) if spec.abort.threshold == 100 else [{"peak": 50}])]

    comparison = gather(design_sweep(tmp_path, runs_for, *PAIRED)).comparison
    assert comparison["warning"] == "False aborts: abort.threshold = 10 would abort a run that belongs on its front."
    assert main(["replay", str(tmp_path), "--thresholds", "20", "--campaign", "threshold-100_seed-0"]) == 0
    assert re.search(r"survives in 1 +1 kept, 1 lost", capsys.readouterr().out)


def test_the_page_tells_the_front_from_infeasible_runs(tmp_path):
    runs = points((0, 99), (1, 10), (3, 30), (4, 5))
    gather(design_sweep(tmp_path, lambda _: runs, TWO_GOALS, 'campaign.constraints=["lift <= 50"]'))
    packed = re.search(r'application/gzip">([^<]+)', (tmp_path / "report.html").read_text())[1]
    (campaign,) = json.loads(gzip.decompress(base64.b64decode(packed)))["campaigns"]
    assert (campaign["runs"]["kind"], campaign["champion"]["id"]) == (
        ["infeasible", "front", "front", "done"],
        "it0-e1",
    )
