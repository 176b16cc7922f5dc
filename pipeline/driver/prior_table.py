"""Earlier results in a CSV file: our experiments.csv, Optuna's trials_dataframe, or a spreadsheet."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.driver.sheet import Numbers, Row, Sheet, read_sheet
from pipeline.errors import InputError
from pipeline.records.experiment import Experiment, Status, StopCause, Verdict
from pipeline.records.prior import PRIOR, earlier_result
from pipeline.study.base import unknown
from pipeline.study.parameters import Parameter

# The names of columns, each in order of preference.
SCORE_COLUMNS = ("score", "value", "objective")
STATUS_COLUMNS = ("status", "state")
CAUSE_COLUMNS = ("cause",)
STEPS_COLUMNS = ("steps",)
_PREFIX = re.compile(r"param\.|params_", re.IGNORECASE)  # Ours and Optuna's.
_OUR_OUTPUT = "output."
_OUTPUT_PREFIXES = (_OUR_OUTPUT, "values_", "user_attrs_", "")  # In order of preference. The middle ones are Optuna's.
_UNIT = re.compile(r"\s*[(\[].*")

STATUSES = {
    **dict.fromkeys(("done", "complete", "completed", "finished", "ok", "success", "converged"), Status.DONE),
    **dict.fromkeys(("aborted", "diverged", "unstable", "pruned"), Status.ABORTED),
    **dict.fromkeys(("failed", "fail", "crashed", "error", "timeout"), Status.FAILED),
    **dict.fromkeys(("running", "waiting", "pending", "interrupted"), Status.INTERRUPTED),
}
_NO_VALUE = re.compile(r"|[-\N{EN DASH}\N{EM DASH}?]+|#?n/?a|-?nan|none|null|#(div/0|num|value)!", re.IGNORECASE)
_INFINITE = re.compile(r"'?[+-]?inf(inity)?", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median):?", re.IGNORECASE)


@dataclass(frozen=True)
class _Columns:
    """Indices into a row."""

    params: dict[str, int]
    score: int
    outputs: dict[str, int]
    status: int | None
    cause: int | None
    steps: int | None


def read_table(
    path: Path, parameters: dict[str, Parameter], objectives: Sequence[str] = ("score",), outputs: Collection[str] = ()
) -> list[Experiment]:
    """The runs that have ended. Raises InputError, with the line and the value, for what cannot be read.

    Each of the `objectives` must have a column, and the first is the score. The `outputs` are read if they have one.
    """

    def known_titles(cells: list[str]) -> int:
        names = {_folded(_UNIT.sub("", _PREFIX.sub("", cell, count=1))) for cell in cells}
        return sum(_folded(name) in names for name in {*parameters, *SCORE_COLUMNS, *objectives})

    sheet = read_sheet(path, known_titles, f"a column for the score and for any of {', '.join(parameters)}")
    table = _Table(sheet, parameters, _find_columns(sheet.header, parameters, objectives, outputs))
    return [result for row in sheet.rows if (result := table.result(row))]


def _folded(name: str) -> str:
    """A name without what people vary: letter case, and spaces or hyphens for underscores."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def _find_columns(
    header: list[str], parameters: Collection[str], objectives: Sequence[str], outputs: Collection[str]
) -> _Columns:
    params = _parameter_columns(header, parameters)
    others = {index: _folded(title) for index, title in enumerate(header) if index not in params.values()}

    def find(names: tuple[str, ...]) -> int | None:
        for name in names:
            if indices := [index for index, title in others.items() if title == name]:
                return _only(indices, name)
        return None

    def column_of(name: str) -> int | None:
        titles = [prefix + name for prefix in _OUTPUT_PREFIXES]
        exact = [index for title in titles for index in others if header[index] == title]
        if exact:  # Two outputs may differ only in letter case.
            return _only([index for index in exact if header[index] == header[exact[0]]], name)
        if len(objectives) > 1 and name in objectives:
            titles.append(f"values_{objectives.index(name)}")
        return find((*map(_folded, titles), *(SCORE_COLUMNS if name == "score" or [name] == objectives else ())))

    ours = {index: header[index] for index in others if header[index].startswith(_OUR_OUTPUT)}
    found = {title.removeprefix(_OUR_OUTPUT): index for index, title in ours.items()}
    for name in (*objectives, *sorted(outputs)):
        if (index := column_of(name)) is not None:
            found[name] = index
        elif name in objectives:
            titles = ", ".join(repr(header[index]) for index in others if header[index]) or "none"
            raise InputError(f"it has no column named {name}. Give that name to one of its other columns: {titles}")
    score = found.pop("score") if objectives[0] == "score" else found[objectives[0]]
    return _Columns(params, score, found, find(STATUS_COLUMNS), find(CAUSE_COLUMNS), find(STEPS_COLUMNS))


def _parameter_columns(header: list[str], parameters: Collection[str]) -> dict[str, int]:
    """Where the columns of parameters have a prefix, no others are taken, and those that the study lacks are too."""
    prefixed = {index: title[found.end() :] for index, title in enumerate(header) if (found := _PREFIX.match(title))}
    has_prefixes = any(title not in parameters for title in (header[index] for index in prefixed))
    titles = prefixed if has_prefixes else dict(enumerate(header))
    unmatched = {index: title for index, title in titles.items() if title not in parameters}
    columns = {}
    for name in parameters:
        exact = [index for index, title in titles.items() if title == name]
        alike = [index for index, title in unmatched.items() if _folded(title) == _folded(name)]
        if exact or alike:
            columns[name] = _only(exact or alike, name)
            unmatched.pop(columns[name], None)
            continue
        for title in unmatched.values():
            if _folded(_UNIT.sub("", title)) == _folded(name):
                raise InputError(f"if the column {title!r} has {name} in the study's unit, name it {name}")
    if has_prefixes:
        columns.update({title: index for index, title in unmatched.items()})
    return columns


def _only(indices: list[int], name: str) -> int:
    if len(indices) > 1:
        raise InputError(f"the columns {indices[0] + 1} and {indices[1] + 1} are both named {name}; rename one")
    return indices[0]


class _Table:
    def __init__(self, sheet: Sheet, parameters: dict[str, Parameter], columns: _Columns) -> None:
        self._header = sheet.header
        self._parameters = parameters
        self._columns = columns
        numeric = [*columns.params.values(), columns.score, *columns.outputs.values()]
        self._numbers = Numbers((row.cells[index] for row in sheet.rows for index in numeric), sheet.delimiter)

    def result(self, row: Row) -> Experiment | None:
        """None for a row that is no run, or whose run has not ended."""
        if self._is_remark(row):
            return None
        columns = self._columns
        params = {}
        for name, index in columns.params.items():
            value = self._cell(row, index, partial(self._value, self._parameters.get(name)))
            if value is not None:
                params[name] = value
        # The score's cell may say why it has no number.
        status = self._cell(row, columns.status, _status)
        if status in (None, Status.DONE):
            status = STATUSES.get(row.cells[columns.score].casefold(), status)
        if status is None and _NO_VALUE.fullmatch(row.cells[columns.score]) and self._cause(row):
            status = Status.ABORTED
        if not params or status is Status.INTERRUPTED:
            return None
        # Optuna gives a pruned trial its last intermediate value, which is no score.
        score = self._cell(row, columns.score, self._score) if status in (None, Status.DONE) else None
        if status in (None, Status.DONE):
            status = Status.FAILED if score is None else Status.DONE
        steps = self._cell(row, columns.steps, self._steps) or 0
        if cause := self._cause(row) if status is Status.ABORTED else None:
            verdict = Verdict(rule=PRIOR, step=steps, evidence="its table says so", cause=cause)
            return earlier_result(params, status, steps=steps, verdict=verdict)
        cells = {} if score is None else columns.outputs
        outputs = {
            name: value for name, index in cells.items() if (value := self._cell(row, index, self._output)) is not None
        }
        return earlier_result(params, status, score=score, steps=steps, outputs=outputs)

    def _cause(self, row: Row) -> StopCause | None:
        """Why the run was aborted, if not for diverging. A spreadsheet's column of causes may hold any remark."""
        columns = self._columns
        cells = (row.cells[index] for index in (columns.cause, columns.status, columns.score) if index is not None)
        words = set(map(_word, cells))
        return next((cause for cause in (StopCause.PRUNED, StopCause.JUDGE, StopCause.MANUAL) if cause in words), None)

    def _is_remark(self, row: Row) -> bool:
        """Whether it is a comment, or sums up the rows above it."""
        first = next(cell for cell in row.cells if cell)
        if any(
            first.casefold() == str(value).casefold() for each in self._parameters.values() for value in each.listed
        ):
            return False
        return bool(_SUMMARY.fullmatch(first)) or first.startswith("# ")

    def _cell[T](self, row: Row, index: int | None, read: Callable[[str], T]) -> T | None:
        if index is None:
            return None
        try:
            return read(row.cells[index])
        except InputError as error:
            raise InputError(f"line {row.line}: {self._header[index]} = {row.cells[index]!r}: {error}") from None

    def _value(self, parameter: Parameter | None, cell: str) -> Any:
        """As the study writes it. None if the cell is empty."""
        listed = parameter.listed if parameter else []
        for normal in (str, str.casefold):
            for value in listed:
                if normal(cell) in map(normal, _spellings(value)):
                    return value
        if _NO_VALUE.fullmatch(cell):
            return None
        number = self._numbers.read(cell)
        if number is not None and math.isfinite(number):
            return parameter.canonical(number) if parameter and parameter.holds(number) else number
        if parameter and not listed:
            raise InputError("expected a number, without a unit or a separator for thousands")
        return cell

    def _score(self, cell: str) -> float | None:
        if _NO_VALUE.fullmatch(cell) or _INFINITE.fullmatch(cell):
            return None
        number = self._numbers.read(cell)
        if number is None:
            raise InputError(
                "expected a number, without a unit or a separator for thousands. "
                'For a run without a score, leave it empty or write "diverged" or "failed"'
            )
        return number if math.isfinite(number) else None

    def _output(self, cell: str) -> float | None:
        if cell.casefold() in ("true", "false"):
            return float(cell.casefold() == "true")
        return None if cell.casefold() in STATUSES else self._score(cell)

    def _steps(self, cell: str) -> float | None:
        if _NO_VALUE.fullmatch(cell):
            return None
        number = self._numbers.read(cell)
        if number is None or not 0 <= number < math.inf:
            raise InputError("expected the number of steps that the run took, or nothing")
        return number


def _word(cell: str) -> str:
    return cell.casefold().removeprefix("trialstate.")


def _status(cell: str) -> Status | None:
    if _NO_VALUE.fullmatch(cell):
        return None
    word = _word(cell)
    if word not in STATUSES:
        raise InputError(unknown("status", word, STATUSES))
    return STATUSES[word]


def _spellings(value: Any) -> list[str]:
    """As Python and as we write it. Our tables put a ' before text that a spreadsheet would take for a formula."""
    if isinstance(value, str):
        return [value.strip(), f"'{value}"]
    return [str(value), json.dumps(value, ensure_ascii=False)]
