"""One interface to both kinds of server."""

from typing import Any, Protocol

from pipeline.errors import PipelineError

Messages = list[dict[str, str]]


class ServerError(PipelineError):
    """The server did not give an answer."""


class Client(Protocol):
    def ask(self, messages: Messages, schema: dict[str, Any], timeout_s: float) -> str:
        """The model's text. Raises TimeoutError or ServerError. Each calling thread gets only its own answer."""
