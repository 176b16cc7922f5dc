"""What is to be explained of each problem."""

from dataclasses import dataclass

from pipeline.analysis.explanation.evidence import Evidence
from pipeline.analysis.found import best_of, contenders
from pipeline.analysis.problems import problems_of
from pipeline.analysis.sample import Sample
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


def subjects_of(samples: list[Sample], hypervolumes: dict[str, float]) -> list[Subject]:
    by_id = {sample.campaign.id: sample for sample in samples}
    subjects = []
    for problem in problems_of([sample.campaign for sample in samples]):
        peers = contenders(problem, by_id)
        best = best_of(peers, hypervolumes)
        leader = (by_id[best.campaign] if best else peers[0]).campaign
        champion = {name: best.params[name] for name in leader.spec.free} if best else None
        evidence = {peer.campaign.id: peer.evidence for peer in peers}
        subjects.append(Subject(problem.label, leader.id, leader.spec, champion, evidence))
    return subjects
