"""The arrays that a campaign's leading runs returned, each under its run's id."""

import os
import shutil
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from pipeline.records.experiment import Experiment
from pipeline.records.files import Record


class ArraySummary(Record):
    """`low` and `high` are its extreme finite values, if it has any and is small enough to be scanned."""

    shape: list[int]
    dtype: str
    low: int | float | None = None
    high: int | float | None = None


class _Description(Record):
    experiment: str
    arrays: dict[str, ArraySummary]


@dataclass(frozen=True)
class Outputs:
    """`champion.npz` is only another name for one of these files. The journal says for which."""

    home: Path

    @property
    def _folder(self) -> Path:
        return self.home / "outputs"

    @property
    def _link(self) -> Path:
        return self.home / "champion.npz"

    def path(self, experiment: str) -> Path:
        return self._folder / f"{experiment}.npz"

    def of_champion(self, champion: str) -> Path:
        """Also in a folder of format 1, which kept a new champion's under `staged/` until its round had ended."""
        if self._folder.exists():
            return self.path(champion)
        staged = self.home / "staged" / f"{champion}.npz"
        return staged if staged.exists() else self._link

    def description(self, champion: str) -> dict[str, ArraySummary] | None:
        """By name, what the analyzer found of that run's arrays. None if it has not looked at them."""
        stored = _Description.read(self.home / "champion.json")
        return stored.arrays if stored and stored.experiment == champion else None

    def save_description(self, champion: str, arrays: dict[str, ArraySummary]) -> None:
        _Description(experiment=champion, arrays=arrays).save(self.home / "champion.json")

    def upgrade(self, champion: Experiment | None) -> None:
        """Bring the champion's file of format 1 under its id."""
        if champion and champion.has_output and not self._folder.exists():
            old, draft = self.of_champion(champion.id), self.home / ".outputs"
            if old.exists():
                draft.mkdir(exist_ok=True)
                shutil.copyfile(old, draft / self.path(champion.id).name)
                draft.rename(self._folder)
            self.link_champion(champion)
        for path in self.home.glob("staged/*.npz"):
            path.unlink()

    def link_champion(self, champion: Experiment | None) -> None:
        """Make `champion.npz` this run's output, or remove it if there is none."""
        if champion and champion.has_output and (path := self.of_champion(champion.id)).exists():
            _link_as(path, self._link)
        else:
            self._link.unlink(missing_ok=True)

    def keep_only(self, champion: Experiment | None, pending: Container[str]) -> None:
        for path in self._folder.glob("*.npz"):
            if not (champion and path.stem == champion.id) and path.stem not in pending:
                path.unlink()


def _link_as(path: Path, name: Path) -> None:
    if not (name.exists() and name.samefile(path)):
        draft = name.with_name(f".{name.name}.link")
        draft.unlink(missing_ok=True)
        try:
            os.link(path, draft)
        except OSError:  # BeeGFS and AFS make no hard links between folders.
            draft.symlink_to(os.path.relpath(path, name.parent))
        draft.replace(name)
