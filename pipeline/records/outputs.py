"""The arrays that a campaign's leading runs returned, each under its run's id."""

import os
import shutil
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from pipeline.records.experiment import Experiment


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

    def upgrade(self, champion: Experiment | None) -> None:
        """Bring the champion's file of format 1 under its id."""
        if champion and champion.has_output and not self._folder.exists():
            if (old := self.of_champion(champion.id)).exists():
                (draft := self.home / ".outputs").mkdir(exist_ok=True)
                shutil.copyfile(old, draft / self.path(champion.id).name)
                draft.rename(self._folder)
            self.crown(champion)
        for path in self.home.glob("staged/*.npz"):
            path.unlink()

    def crown(self, champion: Experiment | None) -> None:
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
        (draft := name.with_name(f".{name.name}.link")).unlink(missing_ok=True)
        try:
            os.link(path, draft)
        except OSError:  # BeeGFS and AFS make no hard links between folders.
            draft.symlink_to(os.path.relpath(path, name.parent))
        draft.replace(name)
