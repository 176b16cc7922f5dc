"""The project's exceptions."""


class PipelineError(Exception):
    """Something went wrong that the message explains to a user."""


class InputError(PipelineError):
    """A study, a site or a command line cannot be used. Nothing was started."""
