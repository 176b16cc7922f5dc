"""Reading traces one at a time: in little memory, with the same answers, and with some of them lost."""

import math
import re
import resource
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from benchmarks.gathering import simulated
from pipeline.analysis.cost import Accounts
from pipeline.analysis.replay import replay
from pipeline.records.campaign import Result
from pipeline.records.experiment import Status
from pipeline.records.history import RUNS_EXAMINED
from pipeline.records.journal import Entry, Writer
from pipeline.records.lean import LeanHistory
from pipeline.records.trace import TraceBuilder
from pipeline.records.trace_index import TraceIndex
from pipeline.report import tables
from pipeline.report.gather import gather, read_campaigns
from pipeline.rules import Peers
from pipeline.rules.recorded import RecordedPeers
from pipeline.study.abort import MAX_PEERS, Abort, Rule
from tests.support import candidates, ended
from tests.test_answer import overshooting, replayed, sweep_of

MEDIAN = "abort.rules.new={metric='amplitude', median=1, goal='minimize'}"


def trace_of(experiment, values, **others):
    builder = TraceBuilder()
    for step, value in enumerate(values, 1):
        builder.add(step, {"amplitude": value, **others})
    return builder.build(experiment)


def lose(campaign, experiment):
    """Damage the run's last trace."""
    path = max(path for path in campaign.traces_path.iterdir() if experiment in path.read_text())
    path.write_text(path.read_text().replace(f'"{experiment}","metrics"', "?"))


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def resume(folder):
    for campaign in folder.campaigns.values():
        runs = campaign.history().experiments
        RecordedPeers(campaign.spec.abort, runs, TraceIndex(campaign.traces_path)).baselines(runs[-1].round + 1)


READERS = {
    "report": gather,
    "load_results": lambda folder: pipeline.load_results(folder.path),
    "replay": lambda folder: replay(folder.campaigns.values(), [0.5]),
    "resume": resume,
}


@pytest.fixture(scope="module", params=[(1, 30), (10, 5)], ids=["one campaign", "many"])
def short_and_long(request, tmp_path_factory):
    return [simulated(tmp_path_factory.mktemp("out"), *request.param, reports) for reports in (2, 200)]


@pytest.mark.parametrize("reader", READERS)
def test_no_reader_holds_the_traces(short_and_long, reader, monkeypatch):
    monkeypatch.setattr("pipeline.report.page.render", lambda *_: "")  # The plotting library would hide the traces.
    monkeypatch.setattr("pipeline.report.page.traces.MAX_POINTS_PER_TRACE", 2)
    short, long = short_and_long
    READERS[reader](short)  # It imports what it needs.
    campaign = next(iter(long.campaigns.values()))
    one_trace = peak_bytes(lambda: TraceIndex(campaign.traces_path).get("it0-e0"))
    assert peak_bytes(lambda: READERS[reader](long)) - peak_bytes(lambda: READERS[reader](short)) < 4 * one_trace


def test_a_long_campaigns_history_is_small_and_gives_the_same_results(tmp_path):
    folder = simulated(tmp_path, 1, 5 * RUNS_EXAMINED, 2)
    (campaign,) = folder.campaigns.values()
    whole, lean = campaign.history(), LeanHistory(campaign.spec, campaign.journal())
    assert (Result.of(lean), lean.findings()) == (Result.of(whole), whole.findings())
    assert pipeline.load_results(tmp_path).experiments == list(
        tables.rows(campaign, Result.of(whole), whole)["experiments"]
    )
    assert peak_bytes(lambda: list(read_campaigns(folder, Accounts([])))) < 0.6 * peak_bytes(campaign.history)


NAMES = st.text('ab"\\{}:,é\n', min_size=1, max_size=4) | st.sampled_from(['x":{"count":', "count", "NaN"])


@given(st.dictionaries(NAMES, st.floats(), max_size=4), st.data())
def test_a_trace_gives_just_the_metrics_that_are_asked_for(tmp_path_factory, metrics, data):
    folder, builder = tmp_path_factory.mktemp("traces"), TraceBuilder()
    builder.add(1, metrics)
    Writer(folder).append(trace_of("it0-e0", [9]), trace := builder.build("it0-e0"), trace_of("it0-e1", [9]))
    wanted, nonfinite = data.draw(st.sets(st.sampled_from([*metrics, "absent"]))), data.draw(st.booleans())
    expected = [name for name, value in metrics.items() if name in wanted or (nonfinite and not math.isfinite(value))]
    found = TraceIndex(folder).get("it0-e0", wanted, nonfinite)
    assert repr(found.metrics) == repr({name: trace.metrics[name] for name in expected})


def test_traces_whose_lines_have_run_together_are_each_given_to_their_own_run(tmp_path):
    Writer(tmp_path).append(*(traces := [trace_of(f"it0-e{index}", [index]) for index in range(3)]))
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(b"\n", b"\0", 1))
    assert [TraceIndex(tmp_path).get(trace.experiment, ["amplitude"]) for trace in traces] == traces


def test_recorded_peers_give_the_baselines_of_live_ones_and_read_only_the_traces_that_those_need(tmp_path):
    abort = Abort(rules={"slow": Rule(metric="amplitude", median=1)})
    runs = [ended(each, 1, reports=1) for number in range(3) for each in candidates(number, MAX_PEERS + 20)]
    traces = [trace_of(run.id, [position], other=1) for position, run in enumerate(runs)]
    Writer(tmp_path).append(*reversed(traces))
    live, index, asked = Peers(abort), TraceIndex(tmp_path), []
    for run, trace in zip(runs, traces, strict=True):
        live.add(run.order, trace)
    index.get = lambda *arguments: asked.append(arguments[0]) or TraceIndex.get(index, *arguments)
    recorded = RecordedPeers(abort, runs, index)
    assert [recorded.baselines(number) for number in (1, 3, 3)] == [live.baselines(number) for number in (1, 3, 3)]
    assert len(asked) == 2 * MAX_PEERS


def test_replay_knows_of_a_run_without_a_trace_only_what_the_journal_tells(tmp_path):
    folder = sweep_of(tmp_path, overshooting, "abort.threshold=1e4")
    for index in (1, 2):  # The champion, and the run that was aborted.
        lose(folder.campaigns["main"], f"it0-e{index}")
    assert replayed(folder, [10, 1e4, 1e9]) == [[0, 0, 0, 2, 0], [1, 0, 0, 0, 1], [0, 0, 0, 1, 1]]
    assert replayed(folder, [], ["abort.rules.up={metric='amplitude', above=20}"]) == [[0, 0, 0, 2, 0]]
    results = pipeline.load_results(tmp_path)
    assert (len(results.experiments), list(results.traces("main"))) == (3, ["it0-e0"])


def test_a_champion_without_a_trace_may_or_may_not_have_been_killed(tmp_path):
    folder = sweep_of(tmp_path, overshooting, "sweep.abort.threshold=[10, 100]")
    lose(folder.campaigns["threshold-100"], "it0-e1")
    tight, _ = gather(folder).comparison["groups"]
    assert (tight["champions_killed"], tight["champions_kept"], tight["champions_unknown"]) == (0, 0, 1)


def test_a_median_rule_is_unknown_where_a_peers_trace_is_lost(tmp_path):
    folder = simulated(tmp_path, 1, 10, 5)
    assert replayed(folder, [], [MEDIAN])[0][3] == 0
    lose(*folder.campaigns.values(), "it3-e0")
    assert replayed(folder, [], [MEDIAN])[0][3] == 1 + 2  # That run, and the last round.


def test_the_trace_of_a_failure_does_not_stand_in_for_that_of_its_retry(tmp_path):
    folder = sweep_of(tmp_path, lambda *_: [([1], None)])
    campaign, (candidate,) = folder.campaigns["main"], candidates(0, 1)
    campaign.retry_failed()
    Writer(campaign.traces_path).append(trace_of(candidate.id, [1, 30]))
    Writer(campaign.journal_path).append(
        Entry(ended=ended(candidate, 1, steps=2, reports=2, metrics={"amplitude": 30}))
    )
    assert (campaign.result().counts[Status.DONE], replayed(folder, [20])) == (1, [[1, 0, 1, 0, 0]])
    lose(campaign, candidate.id)
    assert replayed(folder, [20]) == [[0, 0, 0, 1, 0]]


def test_a_replayed_rule_still_meets_a_nan_in_a_metric_that_it_does_not_watch(tmp_path):
    folder = sweep_of(tmp_path, lambda *_: [([1] * 5, 1)])
    Writer(folder.campaigns["main"].traces_path).append(trace_of("it0-e0", [1] * 5, other=math.nan))
    assert replayed(folder, [], ["abort.rules.up={metric='amplitude', above=20}"]) == [[1, 4, 1, 0, 0]]


def test_the_traces_of_some_runs_can_be_asked_for(tmp_path):
    sweep_of(tmp_path, overshooting, "abort.threshold=1e4")
    traces = pipeline.load_results(tmp_path).traces("main", ["it0-e2"])
    assert {name: list(trace["amplitude"][0]) for name, trace in traces.items()} == {"it0-e2": [1, 2, 3, 4, 5, 6]}
    with pytest.raises(pipeline.InputError, match="it0-e9"):
        pipeline.load_results(tmp_path).traces("main", ["it0-e9"])


@pytest.mark.parametrize("cap_mb", [70, 210, 260, 400])
def test_under_a_memory_cap_a_report_is_written_or_refused_in_plain_words(tmp_path, cap_mb):
    sweep_of(tmp_path, overshooting, "sweep.abort.threshold=[10, 100]", "sweep.campaign.seed=[0, 1]")
    report = subprocess.run(
        [sys.executable, "-m", "pipeline", "report", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap_mb << 20, cap_mb << 20)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    refusal = rf"error: out of memory: `ulimit -v` is {cap_mb << 10} kB\. Raise that limit.*\n"
    outcome = "written" if (tmp_path / "report.html").exists() else re.sub(refusal, "refused", report.stderr)
    assert outcome in {70: ["refused"], 400: ["written"]}.get(cap_mb, ["refused", "written"])
