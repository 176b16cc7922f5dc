"""The README's example, as it is written there."""

import re
import shlex

from tests.support import ROOT, run, summary


def test_the_readme_takes_a_new_solver_from_a_sweep_to_a_job_script(tmp_path):
    section = (ROOT / "README.md").read_text().split("## Your own solver")[1].split("\n## ")[0]
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", section, re.DOTALL):
        (tmp_path / name).write_text(text)
    commands = [shlex.split(line, comments=True)[2:] for line in re.findall(r"^python -m .*", section, re.MULTILINE)]
    _, replayed, scripts = (run(*command, cwd=tmp_path).output for command in commands)
    campaigns = summary(tmp_path / "runs" / "study").values()
    assert [abs(campaign["champion"]["score"]) < 1e-6 for campaign in campaigns] == [True] * 6
    assert "steps saved" in replayed
    assert "qsub -q debug -A A" in scripts
