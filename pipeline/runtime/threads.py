"""Threads that a job cannot do without."""

import logging
import os
import threading
from collections.abc import Callable
from typing import Any

logger = logging.getLogger(__name__)


def start_vital_thread(function: Callable[..., object], *arguments: Any) -> None:
    """If the function raises, the whole process ends. The head notices that, and would wait for ever on a thread."""

    def run() -> None:
        try:
            function(*arguments)
        except BaseException:
            logger.exception("a thread that the job needs has failed")
            os._exit(1)

    threading.Thread(target=run, daemon=True).start()
