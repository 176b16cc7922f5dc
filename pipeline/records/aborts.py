"""People's requests to abort a run. Each is a file that stays until the run has ended, in whichever job that is."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.records.files import write_atomically


@dataclass(frozen=True)
class AbortRequests:
    path: Path

    def add(self, campaign: str, experiment: str) -> None:
        write_atomically(self.path / f"{campaign}@{experiment}", "")

    def remove(self, campaign: str, experiment: str) -> None:
        (self.path / f"{campaign}@{experiment}").unlink(missing_ok=True)

    def pending(self) -> set[tuple[str, str]]:
        """The campaign and the experiment of each."""
        return {path.name.partition("@")[::2] for path in self.path.glob("*@*")}
