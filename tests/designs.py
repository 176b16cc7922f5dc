"""Sweeps with outputs, constraints, fronts and confirming runs, on records written here."""

from pipeline.driver.freeze import freeze
from pipeline.records.campaign import Sources
from pipeline.records.experiment import CONFIRM, Candidate, Confirming, Status
from pipeline.records.folder import Folder
from pipeline.records.journal import Entry, Writer
from pipeline.records.trace import TraceBuilder
from pipeline.study.load import load_study
from tests.support import REFERENCE, ended

TWO_GOALS = 'experiment.goal={drag="minimize", lift="maximize"}'


def design_sweep(out, runs_for, *settings, round_size=None):
    """`runs_for(spec)` gives each run's fields. Its `peak` is the first value of its trace. There is one round."""
    study = load_study(REFERENCE, ["campaign.rounds=1", *settings])
    for campaign in freeze(folder := Folder(out), study, [Sources()] * len(study.points), 1):
        runs = runs_for(campaign.spec)
        places = [divmod(position, round_size or len(runs)) for position in range(len(runs))]
        planned = [Candidate(round=n, index=i, params={"freq": 1 + i / 1000}, proposer="test") for n, i in places]
        Writer(campaign.journal_path).append(Entry(planned=planned))
        _end(campaign, planned, runs)
    return folder


def confirm(campaign, original, runs, **earlier):
    """Repeat a run. One whose fields are None stays pending. `earlier` is how the campaign stood, if not as now."""
    history = campaign.history()
    run, first = history.result_of(original), history.race.next_number
    stood = {"after": history.counts.total(), "leader": history.leader.id, "expected": {"score": run.score}}
    stood |= earlier
    planned = [
        run.as_candidate().model_copy(update={"proposer": CONFIRM, "confirming": Confirming(number=number, **stood)})
        for number in range(first, first + len(runs))
    ]
    Writer(campaign.journal_path).append(Entry(planned=planned))
    _end(campaign, planned, runs)


def scores(*values):
    return [{"score": value} for value in values]


def points(*pairs, **fields):
    """Runs with these values of drag and lift."""
    return [{"score": drag, "outputs": {"drag": drag, "lift": lift}, **fields} for drag, lift in pairs]


def _end(campaign, planned, runs):
    traces, entries = [], []
    for candidate, fields in zip(planned, runs, strict=True):
        if fields is None:
            continue
        usual = {"steps": 10, "reports": 2, "seconds": 36, "core_seconds": 36, "metrics": {"amplitude": 1}}
        fields, trace = usual | fields, TraceBuilder()
        trace.add(9, {"amplitude": fields.pop("peak", 1)})
        trace.add(10, {"amplitude": 1})
        traces.append(trace.build(candidate.id))
        entries.append(Entry(ended=ended(candidate, **fields)))
    Writer(campaign.traces_path).append(*traces)
    Writer(campaign.journal_path).append(*entries)


CRASH = {"status": Status.FAILED, "reason": "it crashed\nthe end of its log"}
