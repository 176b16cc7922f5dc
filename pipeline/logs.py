"""Where the project's own log goes. Results and progress are not logged; they are printed by `report`."""

import logging
import sys


class _Stderr(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, because the live table replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        try:
            print(level + self.format(record), file=sys.stderr, flush=True)
        except OSError:
            self.handleError(record)


def log_to_stderr() -> None:
    """Call this where a process starts. In a job, stderr is `job.log`. Other loggers are left alone."""
    logger = logging.getLogger("pipeline")
    logger.handlers = [_Stderr()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
