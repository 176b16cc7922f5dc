"""Output folders that earlier versions wrote must open, whole. Never regenerate one; add another for a new format."""

import json
import shutil

import pytest

import pipeline
from pipeline.cli import main
from tests.support import ROOT, rows


def within(old, new):
    """Whether everything in `old` is in `new`, which may have gained keys."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.mark.parametrize("name", ["format1"])
def test_a_stored_sweep_gives_its_results_again_from_its_journals(name, tmp_path):
    stored = ROOT / "tests" / "stored" / name
    derived = shutil.ignore_patterns("*.csv", "summary.json", "result.json")
    out = shutil.copytree(stored, tmp_path / name, ignore=derived)
    assert main(["report", str(out)]) == 0
    for table in ("campaigns.csv", "experiments.csv", "history.csv"):
        assert within(rows(stored / table), rows(out / table))

    campaigns = json.loads((stored / "summary.json").read_text())["campaigns"]
    for folder in (stored, out):
        results = pipeline.load_results(folder)
        assert within(campaigns, results.summary["campaigns"])
        steps, amplitude = results.traces("threshold-50")["it0-e2"]["amplitude"]
        assert steps[0] == 5 and len(amplitude) == len(steps)
        assert results.output("threshold-50")["wave"].any()
