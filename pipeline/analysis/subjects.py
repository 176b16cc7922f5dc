"""What is to be explained of each of a sweep's problems."""

from pipeline.analysis.explanation.subject import Subject
from pipeline.analysis.found import best_of, contenders
from pipeline.analysis.problems import problems_of
from pipeline.analysis.sample import Sample


def subjects_of(samples: list[Sample], hypervolumes: dict[str, float]) -> list[Subject]:
    by_id = {sample.campaign.id: sample for sample in samples}
    subjects = []
    for problem in problems_of([sample.campaign for sample in samples]):
        peers = contenders(problem, by_id)
        best = best_of(peers, hypervolumes)
        leader = (by_id[best.campaign] if best else peers[0]).campaign
        free, champion = leader.spec.free, None
        if best and all(parameter.holds(best.params.get(name)) for name, parameter in free.items()):
            champion = {name: best.params[name] for name in free}  # A run outside the ranges has no place on a map.
        evidence = {peer.campaign.id: peer.evidence for peer in peers}
        subjects.append(Subject(problem.label, leader.id, leader.spec, champion, evidence))
    return subjects
