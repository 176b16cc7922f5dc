"""The answer as a notebook shows it."""

import sys
from types import SimpleNamespace

import pytest

import pipeline
from pipeline.report import notebook
from pipeline.report.cost import total_line
from pipeline.report.gather import gather
from pipeline.sweep import workflow
from tests.designs import CRASH, design_sweep, scores

SETTINGS = ("campaign.start=[]", "campaign.confirm=0", "campaign.rounds=4", "campaign.candidates=2")


@pytest.fixture
def improving(tmp_path):
    return design_sweep(tmp_path / "it's", lambda _: scores(*range(8)), *SETTINGS, round_size=2)


def test_a_notebook_is_offered_a_call_that_goes_on_with_the_same_site(improving, monkeypatch, capsys):
    options = ["--account", "123", "--max-jobs", "3", "--max-node-hours", "2.5"]
    improving.note_invocation(["sweep", "local", *options], list(improving.campaigns.values()))
    notebook.show_outcome(gather(improving))
    call = [line for line in capsys.readouterr().out.splitlines() if "pipeline.run_sweep(" in line][-1]
    started = []
    monkeypatch.setattr(workflow, "run_sweep", lambda *arguments, **_: started.extend(arguments))
    eval(call.strip(), {"pipeline": pipeline})
    site, study, folder, _ = started
    assert (site.account, site.max_jobs, site.max_node_hours) == ("123", 3, 2.5)
    assert folder.path == improving.path and study.points[0].spec.campaign.rounds == 7


def test_a_cell_shows_the_answer_once(improving, monkeypatch):
    shell = SimpleNamespace(kernel=None, execution_count=1)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr(notebook, "_printed", {})
    monkeypatch.setattr(notebook, "say", print)
    notebook.show_outcome(gather(improving))
    results = pipeline.load_results(improving.path)
    assert "The best score" not in results._repr_html_()
    shell.execution_count += 1
    assert "The best score" in results._repr_html_()


def test_failed_runs_name_the_keyword_that_retries_them(tmp_path):
    design_sweep(tmp_path, lambda _: [*scores(1, 2), *[CRASH] * 6], *SETTINGS, round_size=2)
    assert "retry_failed=True" in str(pipeline.load_results(tmp_path).summary)


@pytest.mark.parametrize(
    ("hours", "words"), [(0.01, "36 {}-seconds"), (0.5, "30 {}-minutes"), (1234, "1,234 {}-hours")]
)
def test_the_cost_is_in_a_unit_that_suits_it(hours, words):
    cost = {"core_hours": {"finished": hours}, "node_hours": {"total": None}, "node_hours_at_least": {"total": hours}}
    expected = f"The cost was 2 runs and {words.format('core')}. The jobs took at least {words.format('node')}."
    assert total_line(cost, 2) == expected
