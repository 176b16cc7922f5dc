"""`status`: how a sweep stands."""

from argparse import ArgumentParser, Namespace

from pipeline.cli import common
from pipeline.report.status import show_status, watch_status


def add_arguments(parser: ArgumentParser) -> None:
    common.add_folder(parser)
    parser.add_argument("--watch", action="store_true", help="follow running experiments until the sweep ends")


def run(options: Namespace) -> int:
    if options.watch:
        watch_status(options.folder)
    else:
        show_status(options.folder)
    return 0
