"""`cancel`: end a sweep's driver and jobs."""

from argparse import ArgumentParser, Namespace

from pipeline.cli import common
from pipeline.report.terminal import show_results
from pipeline.sweep.cancel import cancel


def add_arguments(parser: ArgumentParser) -> None:
    common.add_folder(parser)


def run(options: Namespace) -> int:
    show_results(cancel(options.folder))
    return 0
