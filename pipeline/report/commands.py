"""The commands that the results offer, ready to be pasted into a shell or a notebook in any folder."""

import itertools
import shlex
from collections.abc import Mapping

from pipeline.records.folder import Folder
from pipeline.records.invocation import UNKNOWN_SITE

PROGRAM = ("python", "-m", "pipeline")
_NAMES = ("account", "queue")  # These stay texts even if they are all digits.


def rerun_command(folder: Folder, campaign: str, run: str) -> str:
    return shlex.join([*PROGRAM, "rerun", str(folder.path), campaign, run])


def continuing_command(folder: Folder, settings: Mapping[str, float], amend: bool) -> str:
    """It goes on with the study that the folder holds, on the same site, with these settings changed."""
    name, *site = folder.invocation.command
    changes = [word for key, value in settings.items() for word in ("--set", f"{key}={_plain(value)}")]
    return shlex.join([*PROGRAM, name, *site, str(folder.path), *changes, *(["--amend"] if amend else [])])


def continuing_call(folder: Folder, settings: Mapping[str, float], amend: bool) -> str | None:
    """The same in Python. None for the command `campaign`, which has no counterpart there."""
    name, *words = folder.invocation.command
    if name != "sweep":
        return None
    site, *options = words
    arguments = [site if site == UNKNOWN_SITE else repr(site), repr(str(folder.path)), f"overrides={dict(settings)!r}"]
    if amend:
        arguments.append("amend=True")
    for flag, text in itertools.batched(options, 2):
        keyword = flag.removeprefix("--").replace("-", "_")
        is_number = keyword not in _NAMES and text.replace(".", "", 1).isdecimal()
        arguments.append(f"{keyword}={text if is_number else repr(text)}")
    return f"pipeline.run_sweep({', '.join(arguments)})"


def _plain(value: float) -> str:
    return repr(value).removesuffix(".0")
