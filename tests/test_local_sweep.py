"""Whole sweeps on real Dragon and Parsl's local provider."""

import itertools
import os
import signal
import time
from collections import Counter

import numpy as np
import pytest

from pipeline.planners import Planning
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.runtime.vitals import SCAN_INTERVAL_S
from tests.support import (
    MOODY,
    REFERENCE,
    REFERENCE_BESTS,
    ROOT,
    SOLVERS,
    Command,
    as_ordinary_user,
    ended,
    journalled,
    rows,
    run,
    sets,
    summary,
    wait_until,
)

pytestmark = pytest.mark.dragon


def test_the_default_sweep_gives_the_examples_results(tmp_path):
    home = tmp_path / "it's my $HOME"
    home.mkdir()
    command = run("pipeline.sweep", ROOT / "site_configs" / "local.py", cwd=home, env={"PATH": os.defpath})
    out = home / "runs" / "reference-thresholds"
    assert list(home.iterdir()) == [out.parent]
    campaigns = summary(out)
    reference = campaigns["threshold-50"]
    assert reference["history"] == pytest.approx(REFERENCE_BESTS, abs=5e-5)
    assert reference["champion"] == {
        "id": "it1-e0",
        "params": {"freq": 1.0342665168714473},
        "confirmed": None,
        "score": -abs(1.0342665168714473 - 1),
    }
    assert reference["counts"] == {"done": 16, "aborted": 2, "failed": 0}
    assert [campaign["steps"] for campaign in campaigns.values()] == [990, 1020, 1050, 1080]
    assert campaigns["threshold-inf"]["settings"] == {"abort.threshold": "inf"}
    aborted = [row for row in rows(out / "experiments.csv") if row["status"] == "aborted"]
    assert [row["steps"] for row in aborted] == ["15", "15", "30", "30", "45", "45"]
    assert (len(rows(out / "history.csv")), len(rows(out / "campaigns.csv"))) == (12, 4)
    assert np.load(out / "campaigns/threshold-50/champion.npz")["wave"][0] == pytest.approx(np.sin(1.0342665168714473))
    wave = reference["output"]["wave"]
    assert (wave["shape"], wave["low"], wave["high"]) == ([60], pytest.approx(-1, abs=1e-3), pytest.approx(1, abs=1e-3))
    assert "round 0 ended" in command.output and "it1-e0 freq=1.03427" in command.output
    assert len(Folder(out).jobs()) == 1
    assert not list(out.rglob("ddict_orc*"))


def test_the_supervisors_flag_alone_gives_the_reference_verdicts(tmp_path, out):
    settings = sets(f"experiment.function={SOLVERS}/endless.py:run", "sweep.abort.threshold=[5, 50, 500]")
    run("pipeline.campaign", REFERENCE, "--out", out, *settings, cwd=tmp_path, env={"PIPELINE_FLAG_ONLY": "1"})
    campaigns = summary(out).values()
    assert [campaign["history"] for campaign in campaigns] == [pytest.approx(REFERENCE_BESTS, abs=5e-5)] * 3
    assert [campaign["steps"] for campaign in campaigns] == [990, 1020, 1050]
    aborted = [row for row in rows(out / "experiments.csv") if row["status"] == "aborted"]
    assert [row["steps"] for row in aborted] == ["15", "15", "30", "30", "45", "45"]
    # No keeper took the shortcut: this run went on to later reports while its flag was on the way.
    assert (out / "campaigns/threshold-5/runs" / aborted[0]["experiment"] / "reported-20").exists()


class TestOneJobOfManyMoods:
    FAILING = ("raises", "segfaults", "exits", "nan_score")
    MODES = (
        *FAILING,
        "fine",
        "facts",
        "large",
        "floods",
        "raises_at_once",
        "unwatched",
        "kills_its_keeper",
        "nan_metric",
    )

    @pytest.fixture(scope="class")
    @classmethod
    def out(cls, tmp_path_factory):
        out = tmp_path_factory.mktemp("moods")
        core = str(max(os.sched_getaffinity(0)))
        modes = f"sweep.parameters.mode={list(cls.MODES)}"
        run("pipeline.campaign", MOODY, "--out", out, "--set", modes, cwd=out, code=1, prefix=["taskset", "-c", core])
        return out

    @pytest.mark.parametrize("mode", FAILING)
    def test_a_campaign_of_nothing_but_crashes_searches_to_its_end_and_has_failed(self, out, mode):
        campaign = summary(out)[f"mode-{mode}"]
        assert (campaign["status"], campaign["champion"], campaign["counts"]["failed"]) == ("failed", None, 8)

    def test_a_campaign_whose_runs_all_abort_is_done_without_a_champion(self, out):
        campaign = summary(out)["mode-nan_metric"]
        assert (campaign["status"], campaign["champion"], campaign["history"]) == ("done", None, [None, None])

    @pytest.mark.parametrize(
        ("mode", "words"),
        [("raises_at_once", "no licence"), ("unwatched", "'size'"), ("kills_its_keeper", "interrupted 3 times")],
    )
    def test_a_hopeless_campaign_fails_after_one_round_and_says_why(self, out, mode, words):
        campaign = summary(out)[f"mode-{mode}"]
        assert (campaign["status"], len(campaign["history"])) == ("failed", 1)
        assert words in campaign["reason"]

    @pytest.mark.parametrize("mode", ["fine", "large"])
    def test_only_the_champions_output_is_kept(self, out, mode):
        link, path = sorted((out / "campaigns" / f"mode-{mode}").rglob("*.npz"))
        champion = summary(out)[f"mode-{mode}"]["champion"]
        assert (link.name, path.stem, np.load(link)["field"][0]) == ("champion.npz", champion["id"], champion["score"])
        assert link.samefile(path)
        assert summary(out)[f"mode-{mode}"]["output"]["field"]["high"] == champion["score"]

    def test_the_solver_has_the_jobs_cores_and_nothing_of_dragon(self, out):
        facts = np.load(out / "campaigns/mode-facts/champion.npz")
        assert (list(facts["cores"]), list(facts["dragon"])) == ([max(os.sched_getaffinity(0))], [])

    def test_slots_follow_the_affinity_mask(self, out):
        runs = [run for campaign in Folder(out).campaigns.values() for run in campaign.history().experiments]
        changes = sorted([(run.started, 1) for run in runs] + [(run.started + run.seconds, -1) for run in runs])
        assert 1 < max(itertools.accumulate(change for _, change in changes)) <= 20

    def test_the_supervisor_sees_every_report(self, out):
        campaign = Folder(out).campaigns["mode-floods"]
        assert {run.reports for run in campaign.history().experiments} == {49_999}
        assert {max(trace.metrics["size"].values) for trace in campaign.traces().values()} == {1e9}


def test_an_abort_hands_its_slot_to_the_next_run(tmp_path):
    settings = [
        "parameters.mode=half_diverge",
        "campaign.candidates=30",
        f"experiment.cores={len(os.sched_getaffinity(0))}",
    ]
    run("pipeline.campaign", MOODY, "--out", tmp_path, *(f"--set={item}" for item in settings), cwd=tmp_path)
    runs = rows(tmp_path / "experiments.csv")
    assert len(runs) == 60
    assert all(row["status"] == ("aborted" if float(row["param.x"]) > 0.5 else "done") for row in runs)


@pytest.mark.parametrize(
    ("entry", "number", "running"),
    [
        (["pipeline.sweep", "local"], signal.SIGINT, True),
        (["pipeline.sweep", "local"], signal.SIGTERM, False),
        (["pipeline.campaign"], signal.SIGTERM, True),
    ],
)
def test_a_signal_leaves_nothing_behind_and_blames_no_run(tmp_path, entry, number, running):
    out = tmp_path / "out"
    with Command(*entry, MOODY, "--out", out, "--set", "parameters.mode=waits", cwd=tmp_path) as command:
        wait_until(lambda: list(out.glob("campaigns/*/runs/*/pid" if running else "jobs/*/job.log")))
        os.killpg(command.process.pid, number)
        assert command.finish(60).code == 128 + number, command.output
        assert not command.leftovers()
    campaign = summary(out)["main"]
    assert (campaign["status"], sum(campaign["counts"].values())) == ("incomplete", 0)
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("victim", ["script_main", "process_main"])
def test_a_dead_part_of_dragon_fails_the_job_and_leaves_nothing_behind(tmp_path, victim):
    with Command(
        "pipeline.sweep", "local", MOODY, "--out", tmp_path, "--set", "parameters.mode=waits", cwd=tmp_path
    ) as command:
        wait_until(lambda: list(tmp_path.glob("campaigns/*/runs/*/pid")))
        [process for process in command.processes() if victim in " ".join(process.cmdline())][-1].kill()
        assert command.finish(60).code == 1
        assert not command.leftovers()
    assert summary(tmp_path)["main"]["status"] == "failed"
    assert "SIGKILL" in command.output


def test_the_guard_ends_a_job_whose_supervisor_has_died_while_its_head_hangs(tmp_path):
    with Command(
        "pipeline.campaign", MOODY, "--out", tmp_path, *sets("parameters.mode=waits"), cwd=tmp_path
    ) as command:
        wait_until(lambda: list(tmp_path.glob("campaigns/*/runs/*/pid")))
        time.sleep(3 * SCAN_INTERVAL_S)
        (head,) = (each for each in command.processes() if each.cmdline()[2:3] == ["pipeline.campaign.head"])
        (supervisor,) = (each for each in command.processes() if each.name() == "supervisor")
        head.suspend()
        supervisor.kill()
        assert command.finish(60).code == 1
        assert not command.leftovers()
    assert "the supervisor has died" in command.output


def test_dragon_ends_when_the_process_that_launched_it_is_killed(tmp_path):
    with Command(
        "pipeline.campaign", MOODY, "--out", tmp_path, "--set", "parameters.mode=waits", cwd=tmp_path
    ) as command:
        wait_until(lambda: list(tmp_path.glob("campaigns/*/runs/*/pid")))
        command.process.kill()
        wait_until(lambda: not command.leftovers(), 30)


def test_an_ordinary_user_resumes_a_sweep_without_repeating_a_finished_run_or_changing_its_course(tmp_path, out):
    settings = ["parameters.mode=locks_a_folder", f"parameters.tally='{tmp_path}/tally'", "campaign.planner=gaussian"]
    user = {"cwd": tmp_path, **as_ordinary_user(tmp_path)}

    def sweep(rounds):
        return ["pipeline.sweep", "local", MOODY, "--out", out, *sets(*settings, f"campaign.rounds={rounds}")]

    with Command(*sweep(4), **user) as command:
        wait_until(lambda: list(out.rglob("waiting")) and journalled(out) == 11)
        command.process.send_signal(signal.SIGINT)
        assert command.finish().code == 130
    (tmp_path / "gate").touch()
    run(*sweep(5), **user)
    campaign = Folder(out).campaigns["main"]
    undisturbed, planning = History(campaign.spec), Planning(campaign.spec, SOLVERS)
    for _ in range(5):
        for candidate in undisturbed.plan(planning.next(undisturbed, 4, 4)):
            undisturbed.add(ended(candidate, candidate.params["x"]))
    assert [run.score for run in campaign.history().experiments] == [run.score for run in undisturbed.experiments]
    assert sorted(Counter((tmp_path / "tally").read_text().split()).values()) == [1] * 19 + [2]
    assert np.load(campaign.path / "champion.npz")["user"] != 0
    assert "submitted" not in run(*sweep(5), **user).output


@pytest.mark.parametrize("setting", ["abort.treshold=5", "experiment.cores=9999", "experiment.function=missing.py:run"])
def test_bad_input_starts_nothing(tmp_path, setting):
    command = run("pipeline.sweep", "local", "--set", setting, REFERENCE, cwd=tmp_path, code=2)
    assert command.output.startswith("error: ")
    assert not list(tmp_path.iterdir())


def test_planners_of_every_kind_share_a_job_with_and_without_overlap(tmp_path):
    planners = "sweep.campaign.planner=['bayes', 'planners.py:Halves', 'planners.py:Breaks']"
    settings = [planners, "sweep.campaign.overlap=[false, true]", "parameters.mode=uneven", "campaign.rounds=5"]
    run("pipeline.campaign", MOODY, "--out", tmp_path, *(f"--set={item}" for item in settings), cwd=tmp_path, code=1)
    for campaign in Folder(tmp_path).campaigns.values():
        result, runs = campaign.result(), campaign.history().experiments
        if "Breaks" in campaign.id:
            assert (result.status, "KeyError('oops')" in result.reason) == ("failed", True)
            continue
        assert (result.status, [run.id for run in runs]) == (
            "done",
            [f"it{r}-e{e}" for r in range(5) for e in range(4)],
        )
        assert 0.6 < result.champion.score <= 0.8
        early = any(b.round > a.round and b.started < a.started + a.seconds for a in runs for b in runs)
        assert early == campaign.spec.campaign.overlap
