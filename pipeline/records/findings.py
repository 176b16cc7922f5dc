"""Whether a campaign's rules did what its study means them to, as far as its finished runs can tell.

A *fault* makes the results unfit to use, and stops the campaign. A *doubt* is told to the user beside the answer.
"""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from pipeline.memory import import_scipy
from pipeline.records.experiment import Experiment, Idle, Status, StopCause
from pipeline.study.abort import Rule
from pipeline.study.base import unknown
from pipeline.study.model import CampaignSpec
from pipeline.study.solver import Solver

# Finished runs whose last steps differ by less than this share have a fixed length: no later run will be longer.
SAME_LENGTH = 0.1
# A rank correlation (Kendall's) of this size between a metric and the score shows which way is better. To outweigh
# the way in which the runs themselves move, it must also be this unlikely by chance.
TELLING_CORRELATION = 0.5
BY_CHANCE = 0.01


@dataclass(frozen=True)
class Finding:
    text: str
    is_fault: bool


def describe_idle(name: str, rule: Rule, reason: Idle) -> str:
    """Why the rule could not have fired, in words that follow "the run" or "every run"."""
    if reason is Idle.WARMUP:
        return f"ended inside the warm-up of the rule {name!r} (warmup = {rule.warmup:g}, in the solver's own steps)"
    settings = {"stall": rule.stall, "patience": rule.patience, "warmup": rule.warmup}
    given = ", ".join(f"{key} = {value:g}" for key, value in settings.items() if value and math.isfinite(value))
    return f"was too short for the rule {name!r} ({given or rule.kind}), or had only stages that were"


def findings(spec: CampaignSpec, runs: Sequence[Experiment], idle: dict[str, Idle]) -> Iterator[Finding]:
    """`runs` are the campaign's first ones, and `idle` are the rules that could have fired in none of all its runs."""
    yield from _unscored(spec, runs)
    done = [run for run in runs if run.status is Status.DONE and run.cause is not StopCause.CONVERGED]
    rules = spec.abort.all_rules
    ends = [run.last_step or 0 for run in done]
    if not done:
        idle = {}  # Only a run that reached its own end shows how long a run can be.
    for name, reason in idle.items():
        # `stall` is in the solver's own steps, which may be times, and `patience` counts them.
        lengths = ends if rules[name].stall else [run.steps for run in done]
        fixed_length = len(done) > 1 and max(lengths) - min(lengths) <= SAME_LENGTH * abs(max(lengths))
        text = (
            f"every run {describe_idle(name, rules[name], reason)}, so that rule could never have fired. "
            f"The last step of a finished run was at most {max(ends):g}. Lower the setting, or remove the rule"
        )
        yield Finding(text, is_fault=reason is Idle.WARMUP or fixed_length)
    aborted = [run for run in runs if run.status is Status.ABORTED]
    fired = [rules[run.verdict.rule] for run in aborted if run.verdict and run.verdict.rule in rules]
    bad_when_high = {rule.metric for rule in fired if rule.growth or (rule.above is not None and rule.below is None)}
    for name, rule in rules.items():
        if rule.assumes_goal and rule.metric not in bad_when_high:
            yield from _direction(name, rule, runs, spec.experiment.sign)
        if rule.action is None and rule.below is not None:
            yield from _thrown_away(name, rule, runs, spec.experiment.sign)


def shows_outputs(run: Experiment, spec: CampaignSpec) -> bool:
    """Whether it gave all that its solver gives. One that failed only for lack of an objective did."""
    if run.status is not Status.FAILED:
        return run.status is Status.DONE
    objectives = spec.experiment.objectives.keys() if spec.experiment.names_objectives else set()
    is_whole = bool(run.outputs) and all(map(math.isfinite, run.outputs.values()))
    return is_whole and bool(objectives - run.values.keys())


def misnamed(spec: CampaignSpec, given: Set[str]) -> Iterator[Finding]:
    """`given` has the names of the values of the runs that have reached their end, and is empty if none has."""
    if not given:
        return
    for name in sorted(spec.needed_outputs - given - {"score"}):
        is_objective = name in spec.experiment.objectives
        setting, others = ("experiment.goal", []) if is_objective else ("campaign.constraints", list(spec.parameters))
        text = f"{setting} needs {name}, which no run gave: {unknown('name', name, [*others, *sorted(given)])}"
        yield Finding(text, is_fault=True)
    for constraint in (*spec.parameter_constraints, *spec.output_constraints):
        for name in sorted(constraint.names & spec.parameters.keys() & given):
            text = f"{name} is both a parameter and an output, and {constraint.text!r} takes the parameter"
            yield Finding(f"{text}. If the output is meant, rename one of them", is_fault=False)


def how_to_score(solver: Solver) -> str:
    """What to do about a run that a rule has finished and that cannot be scored."""
    if solver.score:
        return "Have the score function do without the files that the program writes only at its end"
    if solver.function and solver.names_objectives:
        return "Have the function report each objective as it goes, beside the metric that the rule watches"
    if solver.function:
        return "Have the function report its score as it goes, as in report(step, residual=residual, score=score)"
    wanted = "each objective" if solver.names_objectives else "the score"
    return (
        f"Have a pattern read {wanted} from a line that comes at every step, or compute it with "
        'experiment.score = "post.py:function"'
    )


def _unscored(spec: CampaignSpec, runs: Sequence[Experiment]) -> Iterator[Finding]:
    """Only a run can show that a solver which is stopped leaves nothing to score it from."""
    solver = spec.experiment
    converged = [run for run in runs if run.cause is StopCause.CONVERGED]
    failed = [run for run in converged if run.status is Status.FAILED and not run.infeasible]
    if lost := [run for run in failed if solver.score or solver.objectives.keys() - run.values.keys()]:
        first_line = lost[0].reason.partition("\n")[0]
        text = (
            f'{len(lost)} of the {len(converged)} runs that action = "finish" stopped could not be scored '
            f"({lost[0].id}: {first_line}). {how_to_score(solver)}"
        )
        may_be_chance = bool(solver.score) and len(lost) == 1
        yield Finding(text, is_fault=2 * len(lost) > len(converged) and not may_be_chance)


def _thrown_away(name: str, rule: Rule, runs: Sequence[Experiment], sign: int) -> Iterator[Finding]:
    """A lower bound may be a tolerance, or a guard such as one on the time step. Only a positive one can be either."""
    metric, bound = rule.metric or "", rule.below or 0
    verdicts = (run.verdict for run in runs if run.verdict and run.verdict.rule == name)
    too_low = [verdict for verdict in verdicts if verdict.value is not None and verdict.value < bound]
    stopped = len(too_low)
    done = [run for run in runs if run.status is Status.DONE]
    is_the_goal = sign < 0 and bool(done) and all(run.score == run.metrics.get(metric) for run in done)
    if stopped and bound > 0:
        text = (
            f"the rule {name!r} threw away {stopped} run{'s' * (stopped > 1)} for {metric} below {bound:g}. If that "
            "means converged, the champion can only be a run that failed to converge: give the rule "
            'action = "finish" to score such runs. If they are lost, say so with action = "abort"'
        )
        # A campaign that ended before there was a choice keeps its status.
        yield Finding(text, is_fault=is_the_goal and not all(verdict.predates_actions for verdict in too_low))


def _direction(name: str, rule: Rule, runs: Sequence[Experiment], sign: int) -> Iterator[Finding]:
    """Without a `goal`, the rule takes lower values for better. This says where the runs do not bear that out."""
    metric = rule.metric or ""
    runs = [run for run in runs if math.isfinite(run.metrics.get(metric, math.nan))]
    done = [run for run in runs if run.status is Status.DONE]
    stopped = [run for run in runs if run.verdict and run.verdict.rule == name]
    if len(done) < (rule.median or 0):
        return  # The rule is not at work yet.

    def rising(among: Sequence[Experiment]) -> float:
        """From -1 if the metric fell in all of these runs, to 1 if it rose in all."""
        return sum(run.trends.get(name, 0) for run in among) / max(len(among), 1)

    def finding(evidence: str, is_fault: bool = True) -> Finding:
        cure = 'Give the rule goal = "maximize" if higher is better, or goal = "minimize" if it is right'
        return Finding(f"the rule {name!r} takes a lower {metric} to be better, but {evidence}. {cure}", is_fault)

    if done and all(run.score == run.metrics[metric] for run in done):
        if sign > 0:
            yield finding(f"{metric} is the score, which is maximized")
        return
    correlation, chance = _correlation([run.metrics[metric] for run in done], [sign * (run.score or 0) for run in done])
    trend = rising(done or stopped)
    if correlation <= -TELLING_CORRELATION or (rule.median and correlation < 0):
        return
    if trend > 0:
        yield finding(f"{metric} rose in most of the runs that {'finished' if done else 'it stopped'}")
    elif correlation >= TELLING_CORRELATION and (rule.median or rising(stopped) > 0):
        # A residual that falls may well end higher in the bolder runs, and `stall` compares a run only with itself.
        is_fault = bool(rule.median) and (trend == 0 or chance < BY_CHANCE)
        yield finding(f"the runs that ended with a higher {metric} scored better", is_fault)


def _correlation(values: list[float], merits: list[float]) -> tuple[float, float]:
    """Kendall's rank correlation, and the chance of one so high if there were none."""
    if len(set(values)) < 2 or len(set(merits)) < 2:
        return 0.0, 1.0
    stats = import_scipy("stats")  # Few studies need it.
    result = stats.kendalltau(values, merits, alternative="greater")
    return float(result.statistic), float(result.pvalue)
