"""An explanation, as `summary.json` has it. `report.explanation` fills in each `text`."""

from dataclasses import dataclass, field
from typing import Literal

from pipeline.analysis.explanation.stability import Stability
from pipeline.study.base import Value

# Why nothing can be said, or "known".
Grounds = Literal["known", "too_few_runs", "no_variation", "unpredictable"]
StabilityGrounds = Grounds | Literal["none_unstable", "none_stable"]

NOTABLE_SHARE = 0.15  # A parameter with this share may well matter, even if that is not shown.


@dataclass
class Axis:
    """A free parameter, with its range or its choices."""

    name: str
    low: float | None
    high: float | None
    log: bool
    choices: list[Value] | None


@dataclass
class Point:
    """All runs with these parameters. An objective is their mean, or None if none gave it."""

    params: dict[str, Value]
    stability: Stability
    objectives: dict[str, float | None]


@dataclass
class Edge:
    """Where the solver turns unstable along one parameter. An end of the 95% interval is None if it is not known."""

    value: float
    low: float | None
    high: float | None
    margin: float  # From the anchor to `value`, in the parameter's unit.


@dataclass
class Stretch:
    """The stable values of a range around the anchor. Without an edge, it ends where the evidence does."""

    parameter: str
    low: float
    high: float
    lower_edge: Edge | None
    upper_edge: Edge | None
    covers_runs: bool  # Whether a side without an edge reaches as far as any run has gone.
    text: str = ""


@dataclass
class Choices:
    """A choice that is in neither list is in doubt, or was not tried."""

    parameter: str
    stable: list[Value]
    unstable: list[Value]
    text: str = ""


@dataclass
class StabilityMap:
    """`chance[row][column]` is that of instability at `y_values[row]` and `x_values[column]`.

    It is None far from every run, and where a constraint forbids the point. Without a `y`, there is one row.
    """

    x: str
    y: str | None
    x_values: list[Value]
    y_values: list[Value]
    held: dict[str, Value]
    chance: list[list[float | None]]


@dataclass
class StabilityFindings:
    """The counts are of distinct points. Stretches, choices and maps hold the other parameters at the `anchor`."""

    grounds: StabilityGrounds
    stable: int
    unstable: int
    unknown: int
    overshooting: int  # Of the unknown ones: aborted at a level from which runs of another campaign came back.
    stopped_low: int  # Of the unstable ones: aborted before they had grown much.
    champion: Stability | None
    anchor: dict[str, Value] | None = None  # The champion if it is stable, and otherwise the best stable run.
    stretches: list[Stretch] = field(default_factory=list)
    choices: list[Choices] = field(default_factory=list)
    maps: list[StabilityMap] = field(default_factory=list)
    text: str = ""


@dataclass
class Weight:
    parameter: str
    share: float  # Of the variation that the model explains.
    matters: bool  # Whether held-out runs are predicted clearly worse without it. If not, it may still have an effect.


@dataclass
class Importance:
    """`weights` has the largest first, and is empty unless the grounds are "known"."""

    grounds: Grounds
    runs: int
    correlation: float | None = None  # Between held-out runs and what the model predicts for them.
    weights: list[Weight] = field(default_factory=list)
    text: str = ""


@dataclass
class Bin:
    """An objective in the runs whose parameter is near `value`, whatever their other parameters."""

    value: Value
    runs: int
    lowest: float
    median: float
    highest: float


@dataclass
class ObjectiveFindings:
    name: str
    importance: Importance
    against: dict[str, list[Bin]]  # By parameter.


@dataclass
class Explanation:
    problem: str
    campaign: str  # Its ranges and its champion are the ones used.
    champion: dict[str, Value] | None
    parameters: list[Axis]
    stability: StabilityFindings
    stability_importance: Importance
    objectives: list[ObjectiveFindings]
    points: list[Point]  # A sample, if there are many.
    text: str = ""
