"""The arguments that several commands take, and the exit code of those that run campaigns."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pipeline.driver.stored_study import stored_study
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.study.load import Study, load_study, parse_overrides
from pipeline.study.site import Site, load_site
from pipeline.study.site_options import SITE_OPTIONS, flag

_STUDY_HELP = "a study file, or an output folder to go on with (default: the reference at 4 thresholds)"
_WHOLE_NUMBER = re.compile(r"-?\d{1,100}")  # int() raises for thousands of digits. The site refuses those as text.


def add_site(parser: ArgumentParser) -> None:
    parser.add_argument("site", metavar="SITE", help="a site file, or the name of a shipped one, such as local")
    for name, (metavar, meaning) in SITE_OPTIONS.items():
        parser.add_argument(flag(name), metavar=metavar, help=meaning)


def read_site(options: Namespace) -> Site:
    given = {}
    for name, (metavar, _) in SITE_OPTIONS.items():
        text = getattr(options, name)
        is_number = metavar == "N" and text is not None and _WHOLE_NUMBER.fullmatch(text)
        given[name] = int(text) if is_number else text
    return load_site(options.site).with_options(**given)


def add_study(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", nargs="?", type=Path, help=_STUDY_HELP)
    parser.add_argument("--out", metavar="DIR", type=Path, help="the output folder (default: runs/<study name>)")
    add_overrides(parser)


def read_study(options: Namespace) -> tuple[Study, Folder]:
    if options.study and options.study.is_dir():
        stored = Folder(options.study)
        return stored_study(stored, parse_overrides(options.set)), Folder(options.out) if options.out else stored
    study = load_study(options.study, options.set)
    return study, Folder.for_study(study.name, options.out)


def add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="override a study's setting")


def add_resuming(parser: ArgumentParser) -> None:
    parser.add_argument("--retry-failed", action="store_true", help="run the experiments that have failed again")
    parser.add_argument("--amend", action="store_true", help="go on with a changed study, and keep its results")


def add_folder(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=lambda text: Folder(Path(text)), help="a sweep's output folder")


def finish(campaigns: list[Campaign], folder: Folder, signals: list[int]) -> int:
    """Say where the results are, and return the exit code."""
    print(f"\nResults: {folder.path}\nReport: {folder.path / 'report.html'}")
    if signals:
        return 128 + signals[0]
    return 0 if all(campaign.result().status is CampaignStatus.DONE for campaign in campaigns) else 1
