"""The command line. Each command imports what it needs, so that the quick ones stay quick."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pipeline.campaign.launch import run_job, signals_noted
from pipeline.errors import InputError, PipelineError
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Cause, Job
from pipeline.study.load import Grid, load_study


def main(arguments: Sequence[str]) -> int:
    """Run a command. 0: all campaigns are done. 1: some are not. 2: bad input. 130: Ctrl-C."""
    options = _parser().parse_args(arguments)
    try:
        code: int = options.command(options)
    except (PipelineError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return code


class _Command(argparse.ArgumentParser):
    """Lets options stand between SITE and the optional STUDY."""

    _inside = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._inside:
            return super().parse_known_args(args, namespace)
        self._inside = True
        return self.parse_known_intermixed_args(args, namespace)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m pipeline", description="Self-driving optimisation campaigns.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Command)

    def add(command: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        sub = commands.add_parser(command.__name__.strip("_"), help=command.__doc__, description=command.__doc__)
        sub.set_defaults(command=command)
        return sub

    sweep, campaign = add(_sweep), add(_campaign)
    sweep.add_argument("site", metavar="SITE", help="a site file, or the name of a shipped one, such as local")
    campaign.add_argument("--job", help=argparse.SUPPRESS)
    for sub in (sweep, campaign):
        sub.add_argument("study", metavar="STUDY", nargs="?", type=Path, help="default: the reference at 4 thresholds")
        sub.add_argument("--out", metavar="DIR", type=Path, help="the output folder (default: runs/<study name>)")
        sub.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="override a study's setting")
    return parser


def _load(options: argparse.Namespace) -> tuple[Grid, Folder]:
    grid = load_study(options.study, options.set)
    return grid, Folder(options.out or Path("runs", grid.name))


def _exit_code(campaigns: list[Campaign], folder: Folder, received: list[int]) -> int:
    print(f"\nResults: {folder.path}")
    if received:
        return 128 + received[0]
    return 0 if all(campaign.result().status is CampaignStatus.DONE for campaign in campaigns) else 1


def _sweep(options: argparse.Namespace) -> int:
    """Run a sweep on a site. The same command again resumes it."""
    from pipeline.study.site import load_site
    from pipeline.sweep.workflow import run_sweep

    site = load_site(options.site)
    grid, folder = _load(options)
    received: list[int] = []
    return _exit_code(run_sweep(site, grid, folder, received), folder, received)


def _campaign(options: argparse.Namespace) -> int:
    """Run a study's campaigns here, in this allocation, without Parsl."""
    received: list[int] = []
    if options.job:
        if (job := Job.open(options.out / "jobs" / options.job)) is None:
            raise InputError(f"{options.out} has no job {options.job}")
        with signals_noted(received):
            return 0 if run_job(job, received).cause is Cause.FINISHED else 1

    from pipeline.campaign.here import run_here

    grid, folder = _load(options)
    return _exit_code(run_here(grid, folder, received), folder, received)
