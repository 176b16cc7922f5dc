"""What a campaign's earlier rounds have taught the rules. It is fixed before a run starts, so timing has no say."""

from dataclasses import dataclass, field

from pipeline.rules.deadline import Deadline
from pipeline.rules.medians import Baselines
from pipeline.rules.pruning import Cutoffs
from pipeline.rules.threshold import AutoThreshold


@dataclass(frozen=True)
class Lessons:
    """Runs share it, so nothing in it may be changed."""

    baselines: Baselines = field(default_factory=dict)
    cutoffs: Cutoffs | None = None
    threshold: AutoThreshold = field(default_factory=AutoThreshold)
    deadline: Deadline | None = None
