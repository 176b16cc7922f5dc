"""The command line. Each command imports what it needs, so that the quick ones stay quick."""

import argparse
import itertools
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pipeline.errors import InputError, PipelineError, is_full_disk
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Cause, Job
from pipeline.study.load import Grid, load_study
from pipeline.study.site import Site, load_site

_SITE_OPTIONS = {
    "account": ("A", "the project to charge (or set PIPELINE_ACCOUNT)"),
    "queue": ("Q", "the queue, partition or QOS"),
    "nodes": ("N", "nodes per job"),
    "walltime": ("HH:MM:SS", "walltime per job"),
    "campaigns_per_job": ("N", "campaigns side by side in one job, or all"),
    "max_jobs": ("N", "jobs in the queue at once"),
    "max_continuations": ("N", "further jobs for a campaign that outlasts its first"),
}


def main(arguments: Sequence[str]) -> int:
    """Run a command. 0: all campaigns are done. 1: some are not. 2: bad input. 130: Ctrl-C."""
    options = _parser().parse_args(arguments)
    try:
        code: int = options.command(options)
    except (PipelineError, OSError) as error:
        print(f"error: {error}{'. Make room, and run the same command again.' * is_full_disk(error)}", file=sys.stderr)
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

    sweep, campaign, check = add(_sweep), add(_campaign), add(_check)
    for sub in (sweep, check):
        sub.add_argument("site", metavar="SITE", help="a site file, or the name of a shipped one, such as local")
        for name, (metavar, meaning) in _SITE_OPTIONS.items():
            sub.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=meaning)
    for sub in (sweep, campaign, check):
        sub.add_argument("study", metavar="STUDY", nargs="?", type=Path, help="default: the reference at 4 thresholds")
        sub.add_argument("--out", metavar="DIR", type=Path, help="the output folder (default: runs/<study name>)")
    for sub in (sweep, campaign):
        sub.add_argument("--retry-failed", action="store_true", help="run the experiments that have failed again")
    sweep.add_argument("--dry-run", action="store_true", help="print the job scripts and their cost; submit nothing")
    sweep.add_argument("--detach", action="store_true", help="keep the driver going in the background")
    campaign.add_argument(
        "--dragon-options", metavar="TEXT", type=shlex.split, default=[], help="for Dragon's launcher"
    )
    campaign.add_argument("--job", help=argparse.SUPPRESS)
    campaign.add_argument("--elapsed-s", type=float, default=0, help=argparse.SUPPRESS)

    rehearsal = add(_try)
    rehearsal.add_argument("study", metavar="STUDY", type=Path)
    rehearsal.add_argument("log", metavar="LOG", type=Path, help="the output of an earlier run")
    for sub in (sweep, campaign, check, rehearsal):
        sub.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="override a study's setting")

    status, cancel, abort, report, replay, rerun = map(add, (_status, _cancel, _abort, _report, _replay, _rerun))
    for sub in (status, cancel, abort, report, replay, rerun):
        sub.add_argument("folder", metavar="DIR", type=lambda text: Folder(Path(text)), help="a sweep's output folder")
    status.add_argument("--watch", action="store_true", help="follow running experiments until the sweep ends")
    levels = replay.add_mutually_exclusive_group()
    levels.add_argument("--thresholds", metavar="X", nargs="+", type=float, help="default: the sweep's own")
    levels.add_argument("--range", metavar=("LOW", "HIGH", "N"), nargs=3, type=float, help="N, evenly on a log scale")
    replay.add_argument("--set", metavar="abort.KEY=VALUE", action="append", default=[], help="change or add a rule")
    replay.add_argument("--campaign", metavar="ID", action="append", help="only this one; may be repeated")
    for sub in (abort, rerun):
        sub.add_argument("campaign", metavar="CAMPAIGN")
    abort.add_argument("experiment", metavar="EXPERIMENT", help="such as it1-e0")
    return parser


def _load(options: argparse.Namespace) -> tuple[Grid, Folder]:
    grid = load_study(options.study, options.set)
    return grid, Folder.for_study(grid.name, options.out)


def _site(options: argparse.Namespace) -> Site:
    given = {name: getattr(options, name) for name in _SITE_OPTIONS}
    numbers = {
        name: int(text) for name, text in given.items() if _SITE_OPTIONS[name][0] == "N" and str(text).isdecimal()
    }
    return load_site(options.site).with_options(**given | numbers)


def _exit_code(campaigns: list[Campaign], folder: Folder, received: list[int]) -> int:
    print(f"\nResults: {folder.path}\nReport: {folder.path / 'report.html'}")
    if received:
        return 128 + received[0]
    return 0 if all(campaign.result().status is CampaignStatus.DONE for campaign in campaigns) else 1


def _sweep(options: argparse.Namespace) -> int:
    """Run a sweep on a site. The same command again resumes it."""
    from pipeline.sweep.detach import in_background
    from pipeline.sweep.preview import preview
    from pipeline.sweep.workflow import run_sweep

    site, (grid, folder) = _site(options), _load(options)
    if options.dry_run:
        preview(site, grid, folder)
        return 0

    def drive(accepted: Callable[[], None]) -> int:
        received: list[int] = []
        campaigns = run_sweep(site, grid, folder, received, accepted, options.retry_failed)
        return _exit_code(campaigns, folder, received)

    return in_background(drive, folder.path / "driver.log") if options.detach else drive(lambda: None)


def _campaign(options: argparse.Namespace) -> int:
    """Run a study's campaigns here, in this allocation, without Parsl."""
    from pipeline.campaign.guard import signals_noted
    from pipeline.campaign.launch import run_job

    received: list[int] = []
    if options.job:
        if (job := Job.open(options.out / "jobs" / options.job)) is None:
            raise InputError(f"{options.out} has no job {options.job}. Can this node see that folder?")
        with signals_noted(received):
            ending = run_job(job, received, elapsed_s=options.elapsed_s)
        return 0 if ending.cause in (Cause.FINISHED, Cause.WALLTIME) else 1

    from pipeline.campaign.here import run_here

    grid, folder = _load(options)
    campaigns = run_here(grid, folder, options.dragon_options, received, options.retry_failed)
    return _exit_code(campaigns, folder, received)


def _check(options: argparse.Namespace) -> int:
    """Test what can be tested of a site and a study from the login node."""
    from pipeline.sweep.check import check

    return 0 if check(_site(options), *_load(options)) else 1


def _status(options: argparse.Namespace) -> int:
    """Show each campaign's job, round, best score and aborts."""
    from pipeline.report.status import show_status, watch_status

    (watch_status if options.watch else show_status)(options.folder)
    return 0


def _cancel(options: argparse.Namespace) -> int:
    """Stop a sweep's driver and end all of its jobs."""
    from pipeline.report.terminal import show_results
    from pipeline.sweep.cancel import cancel

    show_results(cancel(options.folder))
    return 0


def _abort(options: argparse.Namespace) -> int:
    """Stop one run that is live or waiting. The campaign goes on."""
    from pipeline.campaign.manual import abort_run

    run = abort_run(options.folder, options.campaign, options.experiment)
    if run is None:
        print(f"{options.experiment} will be aborted when a job takes up {options.campaign}")
    else:
        print(f"{run.id} is {run.status.value}, after {run.steps} steps")
    return 0


def _try(options: argparse.Namespace) -> int:
    """Apply a study's patterns and rules to an old log: see what is read, and where it would stop."""
    from pipeline.campaign.rehearsal import rehearse

    return 0 if rehearse(load_study(options.study, options.set), options.log) else 1


def _report(options: argparse.Namespace) -> int:
    """Write the summary, the tables and report.html from what there is now."""
    from pipeline.report.gather import gather
    from pipeline.report.terminal import show_results

    show_results(gather(options.folder))
    print(f"\nReport: {options.folder.path / 'report.html'}")
    return 0


def _replay(options: argparse.Namespace) -> int:
    """Apply other thresholds or rules to the recorded traces."""
    from pipeline.report.replay import show_replay, spaced

    campaigns = list(map(options.folder.named, options.campaign or options.folder.campaigns))
    show_replay(campaigns, spaced(*options.range) if options.range else options.thresholds or [], options.set)
    return 0


def _rerun(options: argparse.Namespace) -> int:
    """Run a campaign's champion again, alone, here. Its results go under DIR/reruns."""
    from pipeline.campaign.here import run_here
    from pipeline.campaign.rerun import champion_alone

    grid = champion_alone(options.folder.named(options.campaign))
    homes = (options.folder.path / "reruns" / f"{grid.name}.{number}" for number in itertools.count(1))
    folder = Folder(next(home for home in homes if not home.exists()))
    received: list[int] = []
    return _exit_code(run_here(grid, folder, [], received), folder, received)
