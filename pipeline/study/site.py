"""Site files: what a machine is like, and how to build the Parsl provider that submits to it."""

import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from pipeline.errors import InputError
from pipeline.study.base import Count, Model, Positive, explain, unknown
from pipeline.study.load import SHIPPED


class Site(Model):
    """A machine. `provider` is called with the site, options applied, and returns a stock Parsl provider."""

    name: str
    scheduler: Literal["local"]
    provider: Callable[[Any], Any]
    cores_per_node: Count | None = None
    campaigns_per_job: Count | Literal["all"] = 1
    max_jobs: Count = 1
    max_continuations: int = 10
    poll_s: Positive = 30.0


def load_site(name: str) -> Site:
    """Load a site from its file, or a shipped one by name. This never calls a scheduler."""
    shipped = {path.stem: path for path in sorted((SHIPPED / "site_configs").glob("*.py"))}
    path = Path(name)
    if not path.is_file():
        if name not in shipped:
            raise InputError(f"there is no site file {name}, and it is an {unknown('shipped site', name, shipped)}")
        path = shipped[name]
    if path.suffix == ".toml":
        raise InputError(f"{name} is a study; the site comes first, as in: python -m pipeline.sweep local {name}")
    try:
        site = runpy.run_path(str(path)).get("site")
    except ValidationError as error:
        raise explain(error, path) from None
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from None
    if not isinstance(site, Site):
        raise InputError(f"{path} must define site = Site(...)")
    return site
