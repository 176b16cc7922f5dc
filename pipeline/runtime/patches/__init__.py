"""Everything that reaches into Dragon's internals, each with its reason. `tests/test_patches.py` tests them.

Importing this package imports Dragon and patches it, in this process and in every Python process that Dragon starts
from it. Nothing is installed or put in the environment, so the user's solver meets none of it.
"""

from typing import Any

from pipeline.runtime.patching import patch_module, require_supported_dragon


class _NoTelemetry:
    """Dragon starts a dozen processes, and each would import Flask and requests for telemetry that is off."""

    level = 0

    def __init__(self, *arguments: Any, **options: Any) -> None: ...

    def add_data(self, *arguments: Any, **options: Any) -> None: ...

    def shutdown(self) -> None: ...


require_supported_dragon()
patch_module("dragon.telemetry.telemetry", Telemetry=_NoTelemetry, DRAGON_INFRASTRUCTURE_TELEMETRY_STARTUP_TIMEOUT=10)

# These import Dragon, which must come after the stand-in for its telemetry.
from pipeline.runtime.patches import batch, entry, groups, waiting  # noqa: E402

batch.apply()
entry.apply()
groups.apply()
waiting.apply()
