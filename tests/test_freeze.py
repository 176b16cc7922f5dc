import shutil

import pytest

from pipeline.cli import main
from pipeline.driver.freeze import freeze
from pipeline.driver.preflight import inspect
from pipeline.errors import InputError
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Status
from pipeline.records.folder import Folder
from pipeline.records.journal import Entry, Writer
from pipeline.study.load import load_study
from tests.support import REFERENCE, candidates, ended


def frozen(out, *overrides, content="a"):
    study = load_study(REFERENCE, overrides)
    return freeze(Folder(out), study, [Sources(checked={"sinusoid.py": content})] * len(study.points), 1)


def finish_a_round(campaign, status=Status.DONE, **fields):
    (candidate,) = candidates(0, 1)
    run = ended(candidate, 1.0, status, metrics={"amplitude": 1}, **fields)
    Writer(campaign.journal_path).append(Entry(planned=[candidate]), Entry(ended=run))


def test_ids_stay_when_the_sweep_gains_values_and_keys(tmp_path):
    for campaign in frozen(tmp_path, "sweep.abort.threshold=[5, inf]"):
        finish_a_round(campaign)
    grown = frozen(tmp_path, "sweep.abort.threshold=[1, 5.0]", "sweep.campaign.seed=[0, 1]", "campaign.rounds=9")
    assert [campaign.id for campaign in grown] == [
        "threshold-1_seed-0",
        "threshold-1_seed-1",
        "threshold-5",
        "threshold-5.0_seed-1",
    ]
    assert grown[2].spec.campaign.rounds == 9
    dropped = Folder(tmp_path).campaigns["threshold-inf"]
    assert dropped.frozen.settings == {"abort.threshold": float("inf"), "campaign.seed": 0}
    assert dropped.history().champion.score == 1


def test_any_text_gives_a_distinct_id_that_is_safe_as_a_file_name(tmp_path):
    campaigns = frozen(tmp_path, f"sweep.abort.metric=['a b', 'a/b', 'A B', '../..', '{'x' * 300}']")
    assert len({campaign.id.lower() for campaign in campaigns}) == 5
    assert all(campaign.path.parent == tmp_path / "campaigns" and len(campaign.id) < 99 for campaign in campaigns)


@pytest.mark.parametrize(
    ("overrides", "content", "words"),
    [
        (["parameters.freq.high=4"], "a", "parameters.freq.high was 5.0 and is now 4.0"),
        (["campaign.seed=1"], "a", "campaign.seed was 0 and is now 1"),
        (["sweep.campaign.seed=[7]", "experiment.goal=minimize"], "a", "experiment.goal"),
        ([], "b", "sinusoid.py has changed"),
    ],
)
def test_an_incomparable_change_is_refused_by_name_with_the_record_intact(tmp_path, overrides, content, words):
    finish_a_round(*frozen(tmp_path))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.json*")}
    with pytest.raises(InputError, match=words):
        frozen(tmp_path, *overrides, content=content)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.json*")} == before


def test_to_confirm_a_rules_direction_keeps_the_runs(tmp_path):
    rule = "abort={rules.poor={metric='amplitude', median=1}}"
    (campaign,) = frozen(tmp_path, rule)
    finish_a_round(campaign, trends={"poor": 1})
    assert campaign.result().status == "failed"
    (campaign,) = frozen(tmp_path, rule, "abort.rules.poor.goal=minimize")
    assert (campaign.result().status, campaign.result().champion.score) == ("incomplete", 1)


@pytest.mark.parametrize("reports", [0, 5])
def test_a_mended_solver_may_take_over_from_a_campaign_of_failures(tmp_path, reports):
    finish_a_round(*frozen(tmp_path), Status.FAILED, reports=reports)
    (campaign,) = frozen(tmp_path, content="mended")
    assert campaign.history().rounds == []
    assert list(tmp_path.glob("superseded/main.1/journal/*"))


def test_a_folder_with_someone_elses_results_is_refused(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    with pytest.raises(InputError, match=r"already has summary\.json"):
        Folder(tmp_path).create()


def test_the_users_own_modules_count_as_the_solver(tmp_path):
    shutil.copy(REFERENCE, tmp_path)
    (tmp_path / "sinusoid.py").write_text("import numpy, helper\ndef run(params, report): ...")
    (tmp_path / "helper.py").write_text("")
    assert list(inspect(load_study(tmp_path / "reference.toml"))[0].checked) == ["helper.py", "sinusoid.py"]
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "there is no file"),
        ("def runs(params, report): ...", "Did you mean 'runs'"),
        ("def run(params): ...", "must take the arguments"),
        ("import nowhere", "No module named 'nowhere'"),
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
    ],
)
def test_an_unusable_function_is_refused_before_any_job(tmp_path, source, words):
    shutil.copy(REFERENCE, tmp_path)
    if source:
        (tmp_path / "sinusoid.py").write_text(source)
    with pytest.raises(InputError, match=words):
        inspect(load_study(tmp_path / "reference.toml"))


def test_a_request_to_abort_waits_for_the_next_job(tmp_path, capsys):
    (campaign,) = frozen(tmp_path)
    Writer(campaign.journal_path).append(Entry(planned=candidates(0, 2)))
    assert main(["abort", str(tmp_path), "main", "it0-e1"]) == 0
    assert "will be aborted" in capsys.readouterr().out
    assert Folder(tmp_path).aborts.pending() == {("main", "it0-e1")}
