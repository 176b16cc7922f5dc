"""The commands that the results offer, ready to be pasted into a shell in any folder."""

import shlex
from collections.abc import Mapping

from pipeline.records.folder import Folder

PROGRAM = ("python", "-m", "pipeline")


def rerun_command(folder: Folder, campaign: str, run: str) -> str:
    return shlex.join([*PROGRAM, "rerun", str(folder.path), campaign, run])


def continuing_command(folder: Folder, settings: Mapping[str, float], amend: bool) -> str:
    """It goes on with the study that the folder holds, on the same site, with these settings changed."""
    name, *site = folder.invocation.command
    changes = [word for key, value in settings.items() for word in ("--set", f"{key}={_plain(value)}")]
    return shlex.join([*PROGRAM, name, *site, str(folder.path), *changes, *(["--amend"] if amend else [])])


def _plain(value: float) -> str:
    return repr(value).removesuffix(".0")
