"""Submitting one job through the site's Parsl provider."""

import shlex
import sys
from typing import Any

from parsl.launchers.base import Launcher

from pipeline.records.job import Job
from pipeline.study.site import Site


class _Once(Launcher):
    """Runs the command once, on the first node: Dragon reaches the others. Parsl's default runs a copy per node."""

    def __call__(self, command: str, tasks_per_node: int, nodes_per_block: int, script_dir: str = "") -> str:
        return command


def submit(site: Site, job: Job, script_dir: str) -> str:
    """Submit the job, and return the provider's id for it."""
    provider: Any = site.provider(site)
    provider.launcher, provider.script_dir = _Once(), script_dir
    command = ["exec", sys.executable, "-Pm", "pipeline.campaign", "--out", str(job.path.parents[1]), "--job", job.name]
    return str(provider.submit(shlex.join(command), 1, job.name))
