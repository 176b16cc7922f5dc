"""The comparison and replay, on records written here."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from benchmarks.claims import NOISES, share_of_claims
from pipeline.analysis.compare import label
from pipeline.analysis.replay import replay
from pipeline.cli import main
from pipeline.driver.freeze import freeze
from pipeline.errors import InputError
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Audit, Status
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.records.journal import Entry, Writer
from pipeline.records.trace import TraceBuilder
from pipeline.report.gather import gather
from pipeline.rules import Watch
from pipeline.study.load import load_study
from tests.support import REFERENCE, candidates, ended, summary


def sweep_of(out, runs_for, *settings):
    """A one-round sweep. `runs_for(threshold, seed)` gives each run's values and score, or None to leave it unrun.

    A value may come with its step, as a pair. A run without a score fails.
    """
    study = load_study(REFERENCE, ["campaign.rounds=1", *settings])
    for campaign in freeze(folder := Folder(out), study, [Sources()] * len(study.points), 1):
        if runs := runs_for(campaign.spec.abort.threshold, campaign.spec.campaign.seed):
            journal, traces = Writer(campaign.journal_path), Writer(campaign.traces_path)
            journal.append(Entry(planned=(planned := candidates(0, len(runs)))))
            for candidate, (values, score) in zip(planned, runs, strict=True):
                candidate.params = {"freq": 1.0}
                watch, trace = Watch(campaign.spec.abort), TraceBuilder()
                for step, value in values if isinstance(values[0], tuple) else enumerate(values, 1):
                    trace.add(step, {"amplitude": value})
                    if verdict := watch.judge(step, {"amplitude": value}):
                        break
                known = {"steps": trace.counter.total, "metrics": trace.latest(), "verdict": verdict}
                known |= {"stride": trace.counter.stride, "last_step": step, "reports": trace.reports}
                known |= {"core_seconds": trace.counter.total / 10}
                known |= {"status": Status.FAILED} if score is None and not verdict else {}
                traces.append(trace.build(candidate.id))
                journal.append(Entry(ended=ended(candidate, None if verdict else score, **known)))
    return folder


def overshooting(threshold, seed):
    diverging = [10.0**power for power in range(20 + seed)]
    return [([1] * 20, 1 + seed / 10), ([1, 50] + [1] * 18, 5 + seed / 9), (diverging, -1)]


THREE = ["sweep.abort.threshold=[10, 100, inf]", "sweep.campaign.seed=[0, 1, 2, 3]"]


def test_the_cheapest_threshold_that_keeps_the_champion_is_recommended_everywhere(tmp_path, capsys):
    comparison = gather(sweep_of(tmp_path, overshooting, *THREE, "campaign.target=4")).comparison
    assert comparison["recommended"] == {"abort.threshold": 100}
    assert "estimated 28% fewer steps than abort.threshold = inf" in comparison["answer"]
    assert "abort.threshold = 10 would abort a better run" in comparison["warning"]
    tight, right, _ = comparison["groups"]
    assert (tight["champions_killed"], right["champions_killed"]) == (4, 0)
    assert tight["score"] == pytest.approx({"mean": 1.15, "low": 0.94457, "high": 1.35543}, abs=1e-5)
    assert (tight["compute_to_target"], right["compute_to_target"]["mean"]) == (None, 44)
    assert main(["report", str(tmp_path)]) == 0
    for text in (
        capsys.readouterr().out,
        (tmp_path / "summary.json").read_text(),
        (tmp_path / "report.html").read_text(),
    ):
        assert comparison["answer"] in text


@pytest.mark.parametrize(
    ("runs_for", "seeds"),
    [
        (overshooting, "[0]"),
        (lambda threshold, seed: [([1] * 9, seed)], "[0, 1, 2]"),
        (
            lambda threshold, seed: [([1] * (5 + (seed + (threshold > 50)) % 2), (seed + (threshold > 50)) % 2)],
            "[0, 1, 2]",
        ),
        (lambda threshold, seed: [([1] * 5, 1 - 9 * (seed == 0))] if threshold < 50 else [([1] * 9, 1)], "[0, 1, 2]"),
    ],
    ids=["one seed", "identical", "noise", "cheap but sometimes far worse"],
)
def test_data_that_cannot_tell_settings_apart_says_so(tmp_path, runs_for, seeds):
    comparison = gather(
        sweep_of(tmp_path, runs_for, "sweep.abort.threshold=[10, 100]", f"sweep.campaign.seed={seeds}")
    ).comparison
    assert (comparison["recommended"], "cannot tell" in comparison["answer"]) == (None, True)


def test_minimised_scores_are_compared_the_other_way(tmp_path):
    def runs_for(threshold, seed):
        return [(values, -score) for values, score in overshooting(threshold, seed)]

    assert gather(sweep_of(tmp_path, runs_for, *THREE, "experiment.goal=minimize")).comparison["recommended"] == {
        "abort.threshold": 100
    }


def test_unfinished_and_failed_campaigns_stay_visible_and_skew_no_mean(tmp_path):
    folder = sweep_of(tmp_path, lambda *case: None if case == (100, 3) else overshooting(*case), *THREE)
    folder.campaigns["threshold-100_seed-3"].give_up(CampaignStatus.FAILED, "the node burnt")
    comparison = gather(folder).comparison
    right = comparison["groups"][1]
    assert (right["statuses"], right["compute"]["mean"]) == ({"done": 3, "failed": 1}, 44)
    assert "over 3 seeds" in comparison["answer"] and "1 of 12 campaigns" in comparison["answer"]
    assert summary(tmp_path)["threshold-100_seed-3"]["reason"] == "the node burnt"


def replayed(folder, *arguments):
    return [
        [row[key] for key in ("aborted", "steps_saved", "good_runs_lost", "unknown", "champions_kept")]
        for row in replay(folder.campaigns.values(), *arguments)
    ]


def test_replay_counts_savings_and_losses_and_knows_where_a_trace_was_cut(tmp_path, capsys):
    folder = sweep_of(tmp_path, overshooting, "abort.threshold=1e4")
    assert replayed(folder, [10, 1e4, 1e9]) == [[2, 18 + 3, 1, 0, 0], [1, 0, 0, 0, 1], [0, 0, 0, 1, 1]]
    assert replayed(folder, [], ["abort.rules.up={metric='amplitude', above=20, patience=2}"]) == [[1, 2, 0, 0, 1]]
    assert main(["replay", str(tmp_path), "--range", "10", "1000", "3"]) == 0
    assert all(words in capsys.readouterr().out for words in ["lost in 1"])
    for override in ("campaign.seed=1", "abort.metric=amplitud", "abort.rules.t={text='x'}"):
        with pytest.raises(InputError):
            replayed(folder, [], [override])


def test_a_thinned_trace_settles_a_bound_and_nothing_else(tmp_path):
    folder = sweep_of(tmp_path, lambda *_: [([1] * 3000 + [30] + [1] * 3000, 1)])
    assert replayed(folder, [20, 40]) == [[1, 3000, 1, 0, 0], [0, 0, 0, 0, 1]]
    assert replayed(folder, [20, 40], ["abort.patience=2"]) == [[0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    assert replayed(folder, [20], ["abort.warmup=4000"]) == [[0, 0, 0, 0, 1]]
    assert replayed(folder, [], ["abort.rules.a={metric='amplitude', drift=99}"]) == [[0, 0, 0, 1, 0]]


def test_an_audited_run_is_known_to_its_end(tmp_path):
    (campaign,) = sweep_of(tmp_path, lambda *_: None, "abort.threshold=10").campaigns.values()
    trace, (candidate,) = TraceBuilder(), candidates(0, 1)
    for step, value in enumerate([1, 20, 1], 1):
        trace.add(step, {"amplitude": value})
    verdict = Watch(campaign.spec.abort).judge(2, {"amplitude": 20})
    run = ended(candidate, verdict=verdict, steps=2, audit=Audit(status=Status.DONE, score=1, steps=3, extra_seconds=1))
    Writer(campaign.traces_path).append(trace.build(run.id))
    Writer(campaign.journal_path).append(Entry(planned=[candidate]), Entry(ended=run))
    assert replayed(Folder(tmp_path), [10, 30]) == [[1, 0, 1, 0, 0], [0, -1, 0, 0, 0]]


@given(
    st.lists(
        st.lists(st.tuples(st.integers(1, 5), st.floats(0, 9) | st.just(math.nan)), min_size=1, max_size=9),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 3),
    st.integers(0, 2),
)
def test_replay_agrees_with_really_running_at_each_threshold(tmp_path_factory, traces, patience, warmup):
    levels, rules = [0, 2, 5, math.inf], [f"abort.patience={patience}", f"abort.warmup={warmup}"]
    folder = sweep_of(
        tmp_path_factory.mktemp("out"), lambda *_: [(t, 1) for t in traces], f"sweep.abort.threshold={levels}", *rules
    )
    results = [campaign.result() for campaign in folder.campaigns.values()]
    rows = replay([folder.campaigns["threshold-inf"]], levels)
    assert [(row["aborted"], row["steps_saved"]) for row in rows] == [
        (r.counts["aborted"], results[-1].steps - r.steps) for r in results
    ]


def test_a_setting_is_labelled_briefly_but_exactly():
    settings = {"a": 1e10, "b": 100.0, "c": 0.12345678, "campaign.seed": 3}
    assert label(settings) == "a = 1e+10, b = 100, c = 0.12345678"


@given(st.randoms(use_true_random=True), st.integers(1, 60), st.integers(0, 2000))
@settings(max_examples=12)
def test_a_thinned_trace_is_never_judged_wrongly(tmp_path_factory, rng, patience, warmup):
    values = list(itertools.accumulate(rng.gauss() for _ in range(2500)))
    levels = sorted(rng.sample(values, 6))
    folder = sweep_of(tmp_path_factory.mktemp("out"), lambda *_: [(values, 1)], "abort.threshold=inf")
    rows = replay(folder.campaigns.values(), levels, [f"abort.patience={patience}", f"abort.warmup={warmup}"])
    windows = np.lib.stride_tricks.sliding_window_view(values[warmup:], patience)
    for level, row in zip(levels, rows, strict=True):
        assert not row["champions_kept" if windows.min(axis=1).max() > level else "champions_lost"]


def long_overshoot(threshold, seed):
    return [([1] * 3000, 1), ([1] * 100 + [15] * 200 + [1] * 2700, 5)]


@pytest.mark.parametrize(
    ("settings", "fates"),
    [
        (["sweep.abort.threshold=[12, 20]"], (1, 0)),
        (["sweep.abort.threshold=[12, 20]", "abort.warmup=50", "abort.patience=5"], (1, 0)),
        (["sweep.abort.threshold=[12, 20]", "abort.rules.a={text='ERROR'}"], (1, 0)),
        (["sweep.abort.rules.a.drift=[5, 50]", "abort.rules.a.metric=amplitude"], (0, 1)),
    ],
)
def test_false_aborts_are_found_in_long_traces_or_are_unknown(tmp_path, settings, fates):
    comparison = gather(sweep_of(tmp_path, long_overshoot, *settings)).comparison
    tight, loose = ((group["champions_killed"], group["champions_unknown"]) for group in comparison["groups"])
    assert (tight, loose) == (fates, (0, 0))
    assert comparison["warning"].startswith("False aborts" if fates[0] else "It is unknown")


def test_champions_are_compared_only_within_one_problem(tmp_path):
    meshes = itertools.cycle([1] * 6 + [100] * 6)

    def runs_for(threshold, seed):
        mesh = next(meshes)
        return [([mesh] * 9, mesh + seed), ([1e3, 1e5, 1e7], None)]

    axes = ["sweep.parameters.freq=[1, 100]", "sweep.abort.threshold=[500, 1e6]", "sweep.campaign.seed=[0, 1, 2]"]
    comparison = gather(sweep_of(tmp_path, runs_for, *axes)).comparison
    assert [decision["choice"] for decision in comparison["decisions"]] == ["abort.threshold = 500"] * 2
    assert (comparison["recommended"], comparison["warning"]) == ({"abort.threshold": 500}, None)


def test_campaigns_with_different_budgets_are_not_ranked(tmp_path):
    seeds = "sweep.campaign.seed=[0, 1, 2, 3]"
    sweep_of(tmp_path, overshooting, "sweep.abort.threshold=[10]", seeds)
    folder = sweep_of(
        tmp_path, overshooting, "sweep.abort.threshold=[100]", seeds, "campaign.rounds=8", "campaign.target=4"
    )
    comparison = gather(folder).comparison
    assert (comparison["recommended"], len(comparison["left_out"])) == (None, 4)
    assert "another budget (rounds = 1 against 8" in comparison["answer"]


@pytest.mark.parametrize(("failures", "left_out"), [(1, 0), (4, 3)])
def test_failures_are_no_saving(tmp_path, failures, left_out):
    def runs_for(threshold, seed):
        lost = failures * (threshold == 10)
        return [([1] * 20, 1)] * (8 - lost) + [([1], None)] * lost

    folder = sweep_of(tmp_path, runs_for, "sweep.abort.threshold=[10, 100]", "sweep.campaign.seed=[0, 1, 2]")
    comparison = gather(folder).comparison
    assert (comparison["recommended"], len(comparison["left_out"])) == (None, left_out)


def test_runs_that_crash_where_a_threshold_would_abort_them_are_compared(tmp_path):
    folder = sweep_of(tmp_path, lambda *_: [([1] * 9, 1), *[([1, 50, 99, 99], None)] * 3], *THREE)
    assert gather(folder).comparison["recommended"] == {"abort.threshold": 10}


def test_a_recommendation_on_cost_gives_the_saving_and_how_much_worse_it_could_be(tmp_path):
    cheap, dear = [8.11, 8.20, 8.17, 8.24, 8.22], [8.05, 7.85, 8.15, 8.16, 8.01]

    def runs_for(threshold, seed):
        return [([1] * (83 + seed), cheap[seed]) if threshold == 10 else ([1] * (100 + seed), dear[seed])]

    folder = sweep_of(tmp_path, runs_for, "sweep.abort.threshold=[10, 100]", "sweep.campaign.seed=[0, 1, 2, 3, 4]")
    comparison = gather(folder).comparison
    assert comparison["answer"] == (
        "Use abort.threshold = 10: over 5 seeds, it took an estimated 17% fewer steps than abort.threshold = 100. "
        "Its score could be worse than that of abort.threshold = 100 by up to 0.056 (95% confidence)."
    )


def test_whole_numbered_times_are_not_compared_as_steps(tmp_path):
    folder = sweep_of(tmp_path, lambda *_: [([(t, 1) for t in range(dt, 101, dt)], 1) for dt in (2, 10)], *THREE)
    assert gather(folder).comparison["compute_unit"] == "core_seconds"


@pytest.mark.parametrize("noise", ["normal", "hit or miss"])
def test_equal_settings_seldom_have_a_winner_and_a_real_lead_is_found(noise):
    assert share_of_claims(NOISES[noise], 3, 3, 300) <= 0.05
    assert share_of_claims(NOISES[noise], 3, 10, 50, lead=3) > 0.9


def test_output_is_the_champions_also_in_mid_round_and_a_missing_file_is_an_error(tmp_path):
    (campaign,) = sweep_of(tmp_path, lambda *_: None).campaigns.values()
    planned = candidates(0, 3)
    runs = [ended(planned[index], index, has_output=True, metrics={"amplitude": 1}) for index in (0, 1)]
    Writer(campaign.journal_path).append(Entry(planned=planned), *(Entry(ended=run) for run in runs))
    campaign.outputs.path("it0-e0").parent.mkdir()
    for run in runs:
        np.savez(campaign.outputs.path(run.id), field=run.score)
    campaign.outputs.link_champion(runs[0])
    assert pipeline.load_results(tmp_path).output("main") == {"field": 1}
    campaign.outputs.path("it0-e1").unlink()
    with pytest.raises(pipeline.PipelineError, match="it0-e1, the champion of main, is missing"):
        pipeline.load_results(tmp_path).output("main")
