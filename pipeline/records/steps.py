"""What a solver's step numbers mean: the work that they stand for, and where a stage begins.

A step that is an `int` numbers the solver's iterations, of which it may report only some. A step that is a `float`
is physical time. Either kind may start again, as with each fold of a cross-validation.
"""

import math

# A first step that is more than this many strides from 0 continues an earlier run, whose steps are not ours.
RESTART_STRIDES = 10
# When a solver blows up, its time may stop advancing, or become NaN. So once a step has this many times the values of
# any earlier one, or the first step has so many, each further value counts as a step for a rule's patience.
STUCK_AFTER_TIMES = 10
FIRST_STUCK_AFTER = 10_000


class StepCounter:
    """Counts the steps that a run has really taken, from the step of each report."""

    def __init__(self) -> None:
        self.step: float = 0
        self.timed = False
        self.counted: float = 0
        self.inherited: float = 0  # The part of `counted` that an earlier run took. It shows at the third step.
        self._distinct = 0
        self._stride: float = 0
        self._first_metric = ""
        # Solvers may keep two counters, such as batches for the loss and epochs for the accuracy.
        self._last_by_metric: dict[str, float] = {}

    @property
    def total(self) -> float:
        return self.counted - self.inherited

    @property
    def stride(self) -> float | None:
        """The steps counted for each one that was reported, if that is about the same throughout."""
        stride = 1 if self.timed else self._stride
        return stride if stride and abs(self.total - self._distinct * stride) <= stride else None

    def add(self, step: float, metrics: dict[str, float]) -> None:
        metric = next(iter(metrics), "")
        previous, own_previous = self.step, self._last_by_metric.get(metric, math.inf)
        self.step = self._last_by_metric[metric] = step
        if step == previous or step == 0:  # Step 0 is the state before any work.
            return
        self._distinct += 1
        if self._distinct == 1:
            self._first_metric = metric
        if self.timed or (isinstance(step, float) and metric == self._first_metric):
            self.timed, self.counted, self.inherited = True, self._distinct, 0
            return
        if isinstance(step, float):
            advance: float = 1  # Of a second counter, such as "epoch 1.0".
        elif previous < step:
            advance = step - (own_previous if previous < own_previous < step else int(previous))
        elif own_previous < step:
            advance = step - own_previous
        else:
            advance = min(abs(step), self._stride or 1)
        if self._distinct == 2:
            self._stride = advance
        elif self._distinct == 3 and advance == self._stride and self.counted - advance > RESTART_STRIDES * advance:
            self.inherited = self.counted - 2 * advance
        self.counted += advance


class Place:
    """Where one metric's latest value stands in its run."""

    def __init__(self) -> None:
        self.stage = 0
        self.step = self.previous_step = self._first_step = math.nan
        self.count = 0  # Of the steps so far.
        self.is_stuck = False
        self.index = 0  # Among the values of this step.
        self._last_index = 0  # The highest that an earlier step has reached.

    @property
    def more_expected(self) -> bool:
        """Whether an earlier step had more values than this one has so far."""
        return self.index < self._last_index

    def move_to(self, step: float) -> bool:
        """Take in the step of the next value, and say whether it begins a new stage.

        That takes a step more than halfway back to the stage's start. Less is a rejected step or a reloaded checkpoint.
        """
        if step == self.step:
            self.index += 1
            usual = FIRST_STUCK_AFTER if math.isnan(self.previous_step) else STUCK_AFTER_TIMES * (self._last_index + 1)
            self.is_stuck = self.index >= usual
            if self.is_stuck:
                self.count += 1
            return False
        self.count += 1
        if self.index:
            self._last_index, self.index, self.is_stuck = max(self._last_index, self.index), 0, False
        self.previous_step, self.step = self.step, step
        if step > self.previous_step:
            return False
        if math.isnan(self._first_step):
            self._first_step = step
        elif step <= (self._first_step + self.previous_step) / 2:
            self.stage, self._first_step, self.previous_step = self.stage + 1, step, math.nan
            return True
        return False
