"""A decision in words. Each claim here stands for a field of the decision."""

from pipeline.analysis.decision import Decision, Kind
from pipeline.intervals import CONFIDENCE

MAX_NAMED = 3  # Of a longer list, the rest are only counted.


def listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return "; ".join(names[:MAX_NAMED]) + more


def in_words(decision: Decision, unit: str) -> str:
    """`unit` is what compute is counted in."""
    choice = decision.choice
    match decision.kind:
        case Kind.NO_CHAMPION:
            return "No finished campaign has a champion, so there is nothing to recommend."
        case Kind.NOTHING_TO_COMPARE:
            return f"Only {choice} has results to compare; sweep a setting, such as abort.threshold."
        case Kind.NO_COMMON_SEED:
            return "No seed can be compared for every setting, so the data cannot tell them apart yet."
        case Kind.ONE_SEED:
            hint = f"on it, {choice} took the fewest {unit} of those with the best score"
            return f"With one seed the data cannot tell the settings apart; {hint}."
        case Kind.UNDECIDED:
            rivals = listed([contrast.other for contrast in decision.contrasts if not contrast.won])
            grounds = _grounds(decision, unit)
            known = f" It {grounds}." if grounds else ""
            return f"The data cannot tell {choice} apart from {rivals}; more seeds may.{known}"
        case Kind.RECOMMENDED:
            return f"Use {choice}: over {decision.seeds} seeds, it {_grounds(decision, unit)}.{_risk(decision)}"


def _grounds(decision: Decision, unit: str) -> str:
    contrasts, claims = decision.contrasts, []
    if empty := [each.other for each in contrasts if each.other_found_nothing]:
        claims.append(f"found champions where {listed(empty)} found none")
    if worse := [each.other for each in contrasts if each.scored_better and not each.other_found_nothing]:
        claims.append(f"scored better than {listed(worse)}")
    if dearer := sorted((each for each in contrasts if each.cheaper), key=lambda each: -each.saving):
        savings = [f"{_share(each.saving)} fewer {unit} than {each.other}" for each in dearer]
        claims.append(f"took an estimated {listed(savings)}")
    return ", and ".join(claims)


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{100 * share:.1g}%"


def _risk(decision: Decision) -> str:
    """How much worse the choice could be than a setting that it did not beat on score."""
    if decision.without_champion:
        return f" It found no champion with {decision.without_champion} of those seeds."
    close = [each for each in decision.contrasts if not (each.scored_better or each.other_found_nothing)]
    if not close:
        return ""
    worst = min(close, key=lambda each: each.score_gap_low)
    if worst.score_gap_low >= 0:
        return f" On those seeds, its score was no worse than that of {listed([each.other for each in close])}."
    loss = -worst.score_gap_low
    return f" Its score could be worse than that of {worst.other} by up to {loss:.2g} ({CONFIDENCE:.0%} confidence)."
