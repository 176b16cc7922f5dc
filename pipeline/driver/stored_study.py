"""The study that an output folder holds, so that a command can go on with it without its file."""

import copy
from collections.abc import Sequence

from pipeline.errors import InputError
from pipeline.options import option_with
from pipeline.records.campaign import Frozen
from pipeline.records.folder import Folder
from pipeline.study.base import shown
from pipeline.study.load import Setting, Study, SweepPoint, assign, is_under, spec_of


def stored_study(folder: Folder, settings: Sequence[Setting] = ()) -> Study:
    """The study as it was last run, its `--set`s included, with these settings changed."""
    asked_for = [each for each in folder.campaigns.values() if each.id in folder.invocation.campaigns]
    if not asked_for:
        raise InputError(f"{folder.path} does not say which of its campaigns to go on with; give the study's file")
    points = [_point(each.frozen, settings, folder) for each in asked_for]
    functions = {reference: stored for each in asked_for for reference, stored in each.functions.items()}
    return Study(folder.manifest.name, asked_for[0].frozen.base, points, functions)


def _point(frozen: Frozen, settings: Sequence[Setting], folder: Folder) -> SweepPoint:
    table = frozen.spec.model_dump(exclude_defaults=True)
    for key, value in settings:
        if is_under(key, ["sweep", *frozen.settings]) or any(is_under(swept, [key]) for swept in frozen.settings):
            raise InputError(
                f"{option_with('--set', f'{key}={shown(value)}')}: what {folder.path} sweeps cannot be changed "
                f"through the folder. Give the study itself, with {option_with('--out', folder.path)}"
            )
        assign(table, key, copy.deepcopy(value))
    return SweepPoint(frozen.settings, spec_of(table, folder.path))
