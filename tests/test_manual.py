"""The examples in the README and the manual, as they are written there."""

import re
import shlex
import tomllib

import pytest

from pipeline.study.load import load_study
from tests.model_servers import scripted
from tests.support import ROOT, Command, rows, run, sets, summary, wait_until


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def write_files(text, folder):
    """Save each block whose first line names a file."""
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(content)


def commands(text):
    return [shlex.split(line, comments=True)[2:] for line in re.findall(r"^python -m .*", text, re.MULTILINE)]


def tables(text):
    """The TOML blocks that name no file."""
    return re.findall(r"```toml\n(\[.*?)```", text, re.DOTALL)


@pytest.mark.dragon
def test_the_readme_takes_a_new_solver_from_a_sweep_to_a_job_script(tmp_path):
    section = (ROOT / "README.md").read_text().split("## Your own solver")[1].split("\n## ")[0]
    write_files(section, tmp_path)
    _, replayed, scripts = (run(*command, cwd=tmp_path).output for command in commands(section))
    campaigns = list(summary(tmp_path / "runs" / "study").values())
    # The best rate is 2/31, just short of diverging. The planner's first point is 0.01.
    assert [campaign["champion"]["params"]["rate"] for campaign in campaigns] == [pytest.approx(2 / 31, rel=0.1)] * 6
    assert all(campaign["champion"]["score"] > campaign["history"][0] for campaign in campaigns)
    assert all(campaign["causes"]["pruned"] and campaign["steps"] < 0.7 * 60 * 200 for campaign in campaigns)
    assert [bool(campaign.get("threshold")) for campaign in campaigns] == [True] * 3 + [False] * 3
    assert "steps saved" in replayed
    assert "qsub -q debug -A A" in scripts


@pytest.mark.dragon
def test_the_study_page_runs_with_its_planners_and_the_llm_pages_table(tmp_path):
    for name in ("solver", "study"):
        write_files(page(name), tmp_path)
    study, rules, *_ = tables(page("study"))
    (tmp_path / "rules.toml").write_text(study + rules)
    assert set(load_study(tmp_path / "rules.toml").points[0].spec.abort.rules) == {"blowup", "energy", "fatal"}
    llm = tables(page("llm"))[0]
    planners = ["planners.py:Uniform", "adapted.py:Tpe", tomllib.loads(llm)["campaign"]["planner"]]
    (tmp_path / "study.toml").write_text(study + llm[llm.index("[llm]") :])
    with scripted(lambda *_: '{"verdict": "continue", "candidates": []}') as url:
        settings = sets(
            f"sweep.campaign.planner={planners}", "campaign.seed=0", "campaign.rounds=2", f"llm.url='{url}'"
        )
        run("pipeline.sweep", "local", "study.toml", *settings, cwd=tmp_path)
    proposers = {row["proposer"] for row in rows(tmp_path / "runs" / "study" / "experiments.csv")}
    assert proposers == {*planners[:2], "bayes", "confirm"}


@pytest.mark.dragon
def test_the_solver_pages_program_is_tried_on_a_log_run_and_aborted(tmp_path):
    write_files(page("solver"), tmp_path)
    (tmp_path / "in.template").write_text("{dt}")
    waits = "case $PWD in *it3-e1) touch waiting; sleep 600; esac"
    (tmp_path / "solver").write_text(f"#!/bin/sh\necho step 1 res $2; {waits}; echo final $(cat in)")
    (tmp_path / "solver").chmod(0o755)
    (tmp_path / "old.log").write_text("step 1 res 5\nstep 2 res 1.0D+07\n")
    try_log, abort = commands(page("solver"))
    assert "would be aborted" in run(*try_log, cwd=tmp_path).output
    with Command("pipeline.sweep", "local", "program.toml", cwd=tmp_path) as sweep:
        wait_until(lambda: list(tmp_path.rglob("waiting")))
        assert "it3-e1 is aborted" in run(*abort, cwd=tmp_path).output
        assert sweep.finish().code == 0, sweep.output
    champion = summary(tmp_path / "runs" / "program")["main"]["champion"]
    assert champion["score"] == champion["params"]["dt"]


@pytest.mark.dragon
def test_the_results_pages_script_and_replays_run(tmp_path):
    write_files(page("python"), tmp_path)
    assert "threshold-inf" in run("analyse", cwd=tmp_path).output
    overshoot = [ROOT / "examples" / "overshoot.toml", *sets("campaign.seed=0", "campaign.rounds=1")]
    run("pipeline.sweep", "local", *overshoot, cwd=tmp_path)
    assert ["survives" in run(*command, cwd=tmp_path).output for command in commands(page("comparison"))] == [True] * 2


def test_the_cluster_pages_commands_and_site_work(pbs, tmp_path):
    write_files(page("clusters") + (ROOT / "README.md").read_text(), tmp_path)
    assert "--partition=short" in run("pipeline.sweep", "mysite.py", "--dry-run", cwd=tmp_path).output
    pbs.configure(paused=True)
    here = {"cwd": tmp_path, "env": pbs.env}
    check, preview, detach, status, cancel = commands(page("clusters"))
    assert "ok      the scheduler accepts such a job" in Command(*check, **here).finish().output
    assert "node-hours" in run(*preview, **here).output
    with Command(*detach, **here) as driver:
        assert driver.finish().code == 0, driver.output
        wait_until(pbs.live)
        assert "The driver is alive" in run(*status, **here).output
        run(*cancel, **here)
    assert not pbs.live()


@pytest.mark.parametrize("path", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / (name or path.name)
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
