"""Gathering a sweep's journals into the summary, the tables and the page, one campaign at a time."""

import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pipeline.analysis import savings
from pipeline.analysis.compare import compare
from pipeline.analysis.cost import Accounts
from pipeline.analysis.learnt import add_what_was_learnt
from pipeline.analysis.recording import Recording
from pipeline.analysis.sample import Sample
from pipeline.analysis.subjects import subjects_of
from pipeline.memory import explaining_memory_errors
from pipeline.records.exchanges import tally
from pipeline.records.files import write_atomically
from pipeline.records.folder import Folder
from pipeline.report import page, tables
from pipeline.report.commands import rerun_command
from pipeline.report.cost import pruning_entry
from pipeline.report.explanation import explanation_entries
from pipeline.report.found import answer, what_was_found
from pipeline.report.results import Gathered

__all__ = ["Gathered", "gather", "read_campaigns", "summarise"]


def read_campaigns(folder: Folder, accounts: Accounts) -> Iterator[tuple[Sample, Recording]]:
    """Each journal is read once, and its runs are charged to `accounts` meanwhile."""
    replayed = savings.chosen_for_replay(folder.campaigns.values())
    for campaign in folder.campaigns.values():
        recording = Recording(campaign, keeps_outputs=True, on_entry=functools.partial(accounts.take, campaign))
        history = recording.history
        accounts.close(campaign, is_damaged=bool(history.damage))
        result = campaign.result(history)
        result.damage += campaign.damage_to_logs(history, recording.traces)
        result.llm = tally(campaign.exchanges(), history) if campaign.spec.uses_llm else None
        add_what_was_learnt(result, campaign, history)
        result.output = campaign.outputs.description(result.champion.id) if result.champion else None
        yield Sample.of(recording, result, campaign.id in replayed), recording


def summarise(folder: Folder, samples: list[Sample], accounts: Accounts) -> dict[str, Any]:
    """What `summary.json` holds."""
    comparison = compare(samples)
    entries = [
        {
            "id": each.campaign.id,
            "settings": each.campaign.frozen.settings,
            **each.result.model_dump(exclude={"limits"}),
            "front_runs": [
                asdict(run) | {"rerun": rerun_command(folder, each.campaign.id, run.id)} for run in each.front
            ],
            "hypervolume": comparison["hypervolumes"].get(each.campaign.id),
            "infeasible": each.infeasible,
            "nearest": asdict(each.nearest) | {"text": each.nearest.in_words} if each.nearest else None,
        }
        for each in samples
    ]
    summary: dict[str, Any] = tables.strict(
        {
            "format": 1,
            "answer": "",
            "found": [asdict(each) for each in what_was_found(folder, samples, comparison["hypervolumes"])],
            "explanations": explanation_entries(subjects_of(samples, comparison["hypervolumes"])),
            "comparison": comparison,
            "cost": accounts.summary() | {"pruning": pruning_entry(samples)},
            "campaigns": entries,
        }
    )
    summary["answer"] = answer(summary)
    return summary


@explaining_memory_errors()
def gather(folder: Folder) -> Gathered:
    """Write the summary, the tables and the page. This is safe at any moment, also while jobs run."""
    samples, details, accounts = [], [], Accounts(folder.jobs())
    campaign_rows: list[tables.Row] = []
    with contextlib.ExitStack() as files:
        names = tables.columns(list(folder.campaigns.values()))
        add = {name: files.enter_context(tables.csv_file(folder.path / f"{name}.csv", names[name])) for name in names}
        for sample, recording in read_campaigns(folder, accounts):
            rows = tables.rows(sample.campaign, sample.result, recording.history, recording.outputs.of)
            campaign_rows += rows.pop("campaigns")
            for name, more in rows.items():
                add[name](more)
            samples.append(sample)
            details.append(page.detail(sample, recording, folder))
        summary = summarise(folder, samples, accounts)
        tables.add_hypervolumes(campaign_rows, summary)
        add["campaigns"](campaign_rows)
        folder.require_lease()
    folder.require_lease()
    write_atomically(folder.path / "summary.json", json.dumps(summary, indent=1, allow_nan=False) + "\n")
    html = page.render(folder, summary, samples, details)
    folder.require_lease()
    write_atomically(folder.path / "report.html", html)
    results = {sample.campaign.id: sample.result for sample in samples}
    return Gathered(results, summary)
