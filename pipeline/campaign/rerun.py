"""`rerun`: a campaign's champion, alone."""

from pipeline.errors import InputError
from pipeline.records.campaign import Campaign
from pipeline.records.files import verify
from pipeline.study.load import Grid, Point
from pipeline.study.model import Study


def champion_alone(campaign: Campaign) -> Grid:
    """A study of one run with the champion's parameters, and no rules but the one on non-finite values."""
    if (champion := campaign.result().champion) is None:
        raise InputError(f"campaign {campaign.id} has no champion")
    verify(campaign.frozen.sources.checked, campaign.frozen.base)
    table = {
        "experiment": campaign.study.experiment,
        "parameters": {name: {"value": value} for name, value in champion.params.items()},
        "campaign": {"planner": "random", "candidates": 1, "rounds": 1},
        "abort": campaign.study.abort.with_rules({}),
    }
    return Grid(f"{campaign.id}-{champion.id}", campaign.frozen.base, [Point({}, Study.model_validate(table))])
