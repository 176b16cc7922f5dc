"""A decision in words. Each claim here stands for a field of the decision."""

from dataclasses import dataclass

from pipeline.analysis.decision import Decision, Kind
from pipeline.intervals import CONFIDENCE

MAX_NAMED = 3  # Of a longer list, the rest are only counted.


@dataclass(frozen=True)
class Measure:
    """The words for what settings are ranked by."""

    name: str
    best: str
    won: str
    worse: str
    prize: str


SCORE = Measure("score", best="best", won="scored better", worse="worse", prize="champion")
HYPERVOLUME = Measure("hypervolume", best="largest", won="had a larger hypervolume", worse="smaller", prize="front")


def listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return "; ".join(names[:MAX_NAMED]) + more


def in_words(decision: Decision, unit: str, measure: Measure = SCORE) -> str:
    """`unit` is what compute is counted in."""
    choice = decision.choice
    match decision.kind:
        case Kind.NO_CHAMPION:
            return f"No finished campaign has a {measure.prize}, so there is nothing to recommend."
        case Kind.NOTHING_TO_COMPARE:
            return f"Only {choice} has results to compare, so there is nothing to recommend yet."
        case Kind.NO_COMMON_SEED:
            return "No seed can be compared for every setting, so the data cannot tell them apart yet."
        case Kind.ONE_SEED:
            hint = f"on it, {choice} took the fewest {unit} of those with the {measure.best} {measure.name}"
            return f"With one seed the data cannot tell the settings apart; {hint}."
        case Kind.UNDECIDED:
            rivals = listed([contrast.other for contrast in decision.contrasts if not contrast.won])
            grounds = _grounds(decision, unit, measure)
            known = f" It {grounds}." if grounds else ""
            return f"The data cannot tell {choice} apart from {rivals}; more seeds may.{known}"
        case Kind.RECOMMENDED:
            grounds = _grounds(decision, unit, measure)
            return f"Use {choice}: over {decision.seeds} seeds, it {grounds}.{_risk(decision, measure)}"


def _grounds(decision: Decision, unit: str, measure: Measure) -> str:
    contrasts, claims = decision.contrasts, []
    if empty := [each.other for each in contrasts if each.other_found_nothing]:
        claims.append(f"found {measure.prize}s where {listed(empty)} found none")
    if worse := [each.other for each in contrasts if each.scored_better and not each.other_found_nothing]:
        claims.append(f"{measure.won} than {listed(worse)}")
    if dearer := sorted((each for each in contrasts if each.cheaper), key=lambda each: -each.saving):
        savings = [f"{_share(each.saving)} fewer {unit} than {each.other}" for each in dearer]
        claims.append(f"took an estimated {listed(savings)}")
    return ", and ".join(claims)


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{100 * share:.1g}%"


def _risk(decision: Decision, measure: Measure) -> str:
    """How much worse the choice could be than a setting that it did not beat on score."""
    if decision.without_champion:
        return f" It found no {measure.prize} with {decision.without_champion} of those seeds."
    close = [each for each in decision.contrasts if not (each.scored_better or each.other_found_nothing)]
    if not close:
        return ""
    worst = min(close, key=lambda each: each.score_gap_low)
    if worst.score_gap_low >= 0:
        others = listed([each.other for each in close])
        return f" On those seeds, its {measure.name} was no {measure.worse} than that of {others}."
    amount = f"by up to {-worst.score_gap_low:.2g} ({CONFIDENCE:.0%} confidence)"
    return f" Its {measure.name} could be {measure.worse} than that of {worst.other} {amount}."
