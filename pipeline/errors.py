"""The project's exceptions."""

import errno


class PipelineError(Exception):
    """Something went wrong that the message explains to a user."""


class InputError(PipelineError):
    """A study, a site or a command line cannot be used. Nothing was started."""


class StudyChanged(InputError):
    """The output folder has results that cannot be compared with those of the study."""


def is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
