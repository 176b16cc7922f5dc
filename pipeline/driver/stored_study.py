"""The study that an output folder holds, so that a command can go on with it without its file."""

from collections.abc import Sequence

from pipeline.driver.changes import is_under
from pipeline.errors import InputError
from pipeline.records.campaign import Frozen
from pipeline.records.folder import Folder
from pipeline.study.load import Study, SweepPoint, assign, parse_override, spec_of


def stored_study(folder: Folder, overrides: Sequence[str] = ()) -> Study:
    """The study as it was last run, its `--set`s included, with these `KEY=VALUE` overrides."""
    asked_for = [frozen for frozen in folder.manifest.campaigns if frozen.id in folder.invocation.campaigns]
    if not asked_for:
        raise InputError(f"{folder.path} does not say which of its campaigns to go on with; give the study's file")
    return Study(folder.manifest.name, asked_for[0].base, [_point(each, overrides, folder) for each in asked_for])


def _point(frozen: Frozen, overrides: Sequence[str], folder: Folder) -> SweepPoint:
    table = frozen.spec.model_dump(exclude_defaults=True)
    for override in overrides:
        for key, value in parse_override(override):
            if is_under(key, ["sweep", *frozen.settings]) or any(is_under(swept, [key]) for swept in frozen.settings):
                raise InputError(
                    f"--set {override}: what {folder.path} sweeps cannot be changed through the folder. "
                    f"Give the study's file, with --out {folder.path}"
                )
            assign(table, key, value)
    return SweepPoint(frozen.settings, spec_of(table, folder.path))
