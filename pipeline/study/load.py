"""Reading a study file, applying `--set`, and expanding `[sweep]` into the settings of each campaign."""

import copy
import itertools
import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.options import option_with
from pipeline.study.abort import MAX_PEERS
from pipeline.study.base import repeats, shown, unknown, validate
from pipeline.study.model import CampaignSpec
from pipeline.study.stored_function import Functions

MAX_CAMPAIGNS = 10_000
MAX_PER_RUN = 1_000_000_000  # Of cores, ranks or GPUs. It is beyond any machine, and far larger numbers overflow.
SHIPPED = Path(__file__).parents[1] / "shipped"

type Setting = tuple[str, Any]  # A dotted key and its value.


@dataclass(frozen=True)
class SweepPoint:
    """One combination of swept values, and the campaign that it gives."""

    settings: dict[str, Any]
    spec: CampaignSpec


@dataclass(frozen=True)
class Study:
    """A loaded study file. Paths inside it are relative to `base`."""

    name: str
    base: Path
    points: list[SweepPoint]
    functions: Functions = field(default_factory=dict)  # Those that were given in Python.


def load_study(path: Path | None, overrides: Sequence[str] = ()) -> Study:
    """Load a study with `KEY=VALUE` overrides; None gives the reference campaign at four thresholds."""
    name, path, table = read_study(path)
    return Study(name, path.resolve().parent, expand(overridden(table, parse_overrides(overrides), path), path))


def read_study(path: Path | None) -> tuple[str, Path, dict[str, Any]]:
    """The study's name, its file and its tables."""
    if path:
        return path.stem, path, _read(path)
    path = SHIPPED / "examples" / "reference.toml"
    thresholds = ("sweep.abort.threshold", [5, 50, 500, math.inf])
    return "reference-thresholds", path, overridden(_read(path), [thresholds], path)


def overridden(table: dict[str, Any], settings: Iterable[Setting], source: object) -> dict[str, Any]:
    """Put the settings into the table. Its `sweep` then has a dotted key for each list of values."""
    sweep = table.get("sweep", {})
    if not isinstance(sweep, dict):
        expected = 'expected a table, with lines like "campaign.seed" = [0, 1]'
        raise InputError(f"{source}: sweep = {shown(sweep)}: {expected}")
    axes: dict[str, Any] = {}
    for key, values in flatten(sweep):
        if key in axes:
            raise InputError(f"{source}: sweep.{key} is given twice")
        axes[key] = values
    for key, value in settings:
        if key.startswith("sweep."):
            axes[key.removeprefix("sweep.")] = value
        elif key == "sweep":
            raise InputError(f"sweep = {shown(value)}: expected a table of lists, or a key such as sweep.campaign.seed")
        else:
            axes.pop(key, None)
            assign(table, key, value)
    return table | {"sweep": axes}


def expand(table: dict[str, Any], source: object) -> list[SweepPoint]:
    """The campaigns of a table that has been `overridden`."""
    axes = table.pop("sweep")
    if os.environ.get("USE_LLM_JUDGE") == "1":
        llm = table.setdefault("llm", {})
        if isinstance(llm, dict):  # Anything else is refused with the rest of the study's mistakes.
            llm.setdefault("judge", "act")
    return list(_points(table, axes, source))


def flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value that is not a table, under its dotted key."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def is_under(key: str, parents: Iterable[str]) -> bool:
    return any(key == parent or key.startswith(f"{parent}.") for parent in parents)


def parse_overrides(texts: Iterable[str]) -> list[Setting]:
    return [setting for text in texts for setting in parse_override(text)]


def parse_override(text: str) -> list[Setting]:
    """Read `KEY=VALUE` as TOML. A shell eats quotes, so a value that can only be text is taken as text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    key = ".".join(part.strip("\"' ") for part in key.split("."))
    if not (key and equals and value):
        raise InputError(f"{option_with('--set', text)}: expected KEY=VALUE, such as campaign.rounds=5")
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError as error:
        if not value[0].isalpha() and not value.startswith(("./", "../", "/", "_")):
            expected = 'expected a TOML value, such as 0.5, "text" or [1, 2]'
            raise InputError(f"{option_with('--set', text)}: {expected} ({error})") from None
        # It is a bare word or path, or one of Python's spellings of true and false.
        parsed = {"True": True, "False": False}.get(value, value)
    if key == "sweep" and isinstance(parsed, dict):
        return list(flatten(parsed, "sweep."))
    return [(key, parsed)]


def assign(table: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested tables."""
    *parents, last = key.split(".")
    if parents == ["parameters"] and isinstance(table.get("parameters"), dict) and last not in table["parameters"]:
        raise InputError(f"{key}: {unknown('parameter', last, table['parameters'])}")
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise InputError(f"{key}: {parent} = {shown(table)} is a value, not a table")
    table[last] = value


def _read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the study {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (see byte {error.start}); save it as UTF-8") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_culprit(text, error)}") from None


def _culprit(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Name the character at fault, which may only look like a space, a quote or a minus. Its line may hold a key."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    if not place:
        return ""
    line, column = int(place[1]), int(place[2])
    character = text.split("\n")[line - 1][column - 1 : column]
    if not character or character.isalnum():
        return ""
    return f". That character is a {unicodedata.name(character, ascii(character))}"


def _points(table: dict[str, Any], axes: dict[str, Any], source: object) -> Iterator[SweepPoint]:
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{source}: sweep.{key} = {shown(values)}: expected a list of values, such as [1, 2]")
    count = math.prod(map(len, axes.values()))
    if count > MAX_CAMPAIGNS:
        raise InputError(f"{source}: [sweep] makes {count:,} campaigns; the limit is {MAX_CAMPAIGNS:,}")
    for key, values in axes.items():
        if repeated := repeats(values):
            raise InputError(f"{source}: sweep.{key} lists {shown(repeated[0])} twice; expected distinct values")
    for values in itertools.product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        filled = copy.deepcopy(table)
        for key, value in settings.items():
            assign(filled, key, copy.deepcopy(value))
        yield SweepPoint(settings, spec_of(filled, source))


def spec_of(table: dict[str, Any], source: object) -> CampaignSpec:
    """One campaign's settings, checked as those of a study that is about to run."""
    spec = validate(CampaignSpec, table, source)
    _require_all_in_use(spec, source)
    _require_plausible_size(spec, source)
    return spec


def _require_plausible_size(spec: CampaignSpec, source: object) -> None:
    for key in ("cores", "ranks", "gpus"):
        value = getattr(spec.experiment, key)
        if value and value > MAX_PER_RUN:
            raise InputError(f"{source}: experiment.{key} = {shown(value)}: expected at most {MAX_PER_RUN:,}")


def _require_all_in_use(spec: CampaignSpec, source: object) -> None:
    """Refuse what a campaign would pass over in silence. This is not the model's check, as stored studies must open."""
    search = spec.campaign
    runs = search.rounds * search.candidates if search.candidates else math.inf
    if search.opening_runs > runs:
        points = f"{len(search.start)} points" + (" to run after the best of campaign.prior" if search.prior else "")
        raise InputError(
            f"{source}: campaign.start has {points}, but rounds = {search.rounds} and candidates = "
            f"{search.candidates} make only {runs} runs. Raise one of them, or give fewer points"
        )
    for name, rule in spec.abort.rules.items():
        if rule.median and rule.median > MAX_PEERS:
            raise InputError(
                f"{source}: abort.rules.{name}.median = {rule.median} could never fire; expected at most {MAX_PEERS}"
            )
