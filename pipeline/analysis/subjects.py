"""What is to be explained of each of a sweep's problems."""

from pipeline.analysis.explanation.evidence import is_in_ranges
from pipeline.analysis.explanation.subject import Subject
from pipeline.analysis.found import bests_by_problem
from pipeline.analysis.sample import Sample


def subjects_of(samples: list[Sample], hypervolumes: dict[str, float]) -> list[Subject]:
    by_id = {sample.campaign.id: sample for sample in samples}
    subjects = []
    for problem, peers, best in bests_by_problem(samples, hypervolumes):
        leader = (by_id[best.campaign] if best else peers[0]).campaign
        free, champion = leader.spec.free, None
        if best and is_in_ranges(best.params, free):
            champion = {name: best.params[name] for name in free}  # A run outside the ranges has no place on a map.
        evidence = {peer.campaign.id: peer.evidence for peer in peers}
        subjects.append(Subject(problem.label, leader.id, leader.spec, champion, evidence))
    return subjects
