"""The arrays that a campaign's leading runs returned, each under its run's id."""

import os
import shutil
from collections.abc import Callable, Iterator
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
    """`champion.npz` is only another name for one of these files. The journal says for which.

    In format 1 it is the only file. If the journal has lost lines, only the `saved_champion` tells whose it is.
    """

    home: Path
    saved_champion: Callable[[], str | None]

    @property
    def _folder(self) -> Path:
        return self.home / "outputs"

    @property
    def _link(self) -> Path:
        return self.home / "champion.npz"

    @property
    def _description_path(self) -> Path:
        return self.home / "champion.json"

    def path(self, experiment: str) -> Path:
        return self._folder / f"{experiment}.npz"

    def of_champion(self, champion: str) -> Path:
        """Also in a folder of format 1, which kept a new champion's under `staged/` until its round had ended."""
        if self._folder.exists():
            path = self.path(champion)
            # The file outlives the loss of one of its two names.
            only_linked = not path.exists() and self._link.exists() and self.description(champion) is not None
            return self._link if only_linked else path
        staged = self.home / "staged" / f"{champion}.npz"
        if staged.exists():
            return staged
        return self._link if self.saved_champion() in (None, champion) else self.path(champion)

    def description(self, champion: str) -> dict[str, ArraySummary] | None:
        """By name, what the analyzer found of that run's arrays. None if it has not looked at them."""
        stored = _Description.read_if_whole(self._description_path)
        return stored.arrays if stored and stored.experiment == champion else None

    def save_description(self, champion: str, arrays: dict[str, ArraySummary]) -> None:
        _Description(experiment=champion, arrays=arrays).save(self._description_path)

    def is_lost(self, champion: Experiment | None) -> bool:
        return bool(champion and champion.has_output and not self.of_champion(champion.id).exists())

    def damage(self) -> Iterator[str]:
        if _Description.is_damaged(self._description_path):
            yield f"{self._description_path.name} is damaged, so the champion's arrays are not described"

    def upgrade(self, champion: Experiment | None) -> None:
        """Bring the champion's file of format 1 under its id."""
        owner = self.saved_champion() or (champion.id if champion and champion.has_output else None)
        if owner and not self._folder.exists():
            old, draft = self.of_champion(owner), self.home / ".outputs"
            if old.exists():
                draft.mkdir(exist_ok=True)
                shutil.copyfile(old, draft / self.path(owner).name)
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

    def free(self, is_beaten: Callable[[str], bool]) -> None:
        """Free the files of beaten runs. A run without a result may be the best, whose lines have been lost."""
        for path in self._folder.glob("*.npz"):
            if is_beaten(path.stem):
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
