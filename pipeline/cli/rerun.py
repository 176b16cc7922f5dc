"""`rerun`: a campaign's champion, alone."""

import itertools
from argparse import ArgumentParser, Namespace

from pipeline.cli import common
from pipeline.driver.in_allocation import run_in_allocation
from pipeline.errors import InputError
from pipeline.records.campaign import Campaign
from pipeline.records.files import verify
from pipeline.records.folder import Folder
from pipeline.study.load import Study, SweepPoint
from pipeline.study.model import CampaignSpec


def add_arguments(parser: ArgumentParser) -> None:
    common.add_folder(parser)
    parser.add_argument("campaign", metavar="CAMPAIGN")


def run(options: Namespace) -> int:
    study = champion_alone(options.folder.named(options.campaign))
    homes = (options.folder.path / "reruns" / f"{study.name}.{number}" for number in itertools.count(1))
    folder = Folder(next(home for home in homes if not home.exists()))
    signals: list[int] = []
    campaigns = run_in_allocation(study, folder, [], signals)
    return common.finish(campaigns, folder, signals)


def champion_alone(campaign: Campaign) -> Study:
    """A study of one run with the champion's parameters, which stops only if it converges or a value is not finite."""
    if (champion := campaign.result().champion) is None:
        raise InputError(f"campaign {campaign.id} has no champion")
    verify(campaign.frozen.sources.checked, campaign.frozen.base)
    table = {
        "experiment": campaign.spec.experiment,
        "parameters": {name: {"value": value} for name, value in champion.params.items()},
        "campaign": {"planner": "random", "candidates": 1, "rounds": 1},
        "abort": campaign.spec.abort.with_rules(campaign.spec.abort.finishing),
    }
    return Study(
        f"{campaign.id}-{champion.id}", campaign.frozen.base, [SweepPoint({}, CampaignSpec.model_validate(table))]
    )
