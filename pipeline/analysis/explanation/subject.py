"""What is to be explained of one problem."""

from dataclasses import dataclass

from pipeline.analysis.explanation.evidence import Evidence
from pipeline.study.base import Value
from pipeline.study.model import CampaignSpec


@dataclass(frozen=True)
class Subject:
    """`campaign` has the problem's best champion, or is its first. `spec` is that campaign's."""

    problem: str
    campaign: str
    spec: CampaignSpec
    champion: dict[str, Value] | None
    evidence: dict[str, Evidence]  # By campaign.
