"""`check`: test a site and a study before anything is submitted."""

from argparse import ArgumentParser, Namespace

from pipeline.cli import common
from pipeline.sweep.check import check


def add_arguments(parser: ArgumentParser) -> None:
    common.add_site(parser)
    common.add_study(parser)


def run(options: Namespace) -> int:
    passed = check(common.read_site(options), *common.read_study(options))
    return 0 if passed else 1
