from pipeline.driver.freeze import freeze
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Status
from pipeline.records.folder import Folder
from pipeline.records.journal import Entry, Writer
from pipeline.report.gather import gather
from pipeline.report.terminal import show_results
from pipeline.study.load import load_study
from tests.support import REFERENCE, candidates, ended, rows


def test_a_solvers_words_stay_text_and_negative_numbers_stay_numbers(tmp_path, capsys):
    folder = Folder(tmp_path)
    (campaign,) = freeze(folder, load_study(REFERENCE), [Sources()], 1)
    planned = candidates(0, 2)
    planned[0].params = {"freq": "[red]\x1b[2Jx"}
    planned[1].params = {"freq": -1.0}
    runs = [
        ended(planned[0], -1.5, metrics={"amplitude": 1}),
        ended(planned[1], None, Status.FAILED, reason='=A1,"\nb'),
    ]
    Writer(campaign.journal_path).append(Entry(planned=planned), *(Entry(ended=run) for run in runs))
    show_results(gather(folder))
    assert [(row["score"], row["reason"]) for row in rows(tmp_path / "experiments.csv")] == [
        ("-1.5", ""),
        ("", "'=A1,\""),
    ]
    assert "freq=[red]x" in capsys.readouterr().out
