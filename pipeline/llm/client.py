"""One interface to both kinds of server, and the record of every exchange."""

import json
import re
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeVar

from pydantic import BaseModel

from pipeline.errors import PipelineError
from pipeline.records.campaign import Campaign
from pipeline.records.exchanges import Exchange
from pipeline.records.journal import Writer

Messages = list[dict[str, str]]
A = TypeVar("A", bound=BaseModel)
MAX_ANSWER = 100_000


class ServerError(PipelineError):
    """The server did not give an answer."""


class Client(Protocol):
    def ask(self, messages: Messages, schema: dict[str, Any], timeout_s: float) -> str:
        """The model's text. Raises TimeoutError or ServerError. Each calling thread gets only its own answer."""


def connect(campaign: Campaign, service_queue: Any) -> Client:
    llm = campaign.spec.llm
    if llm.backend == "dragon":
        from pipeline.runtime.inference import InferenceClient

        return InferenceClient(service_queue)
    from pipeline.llm.openai import OpenAiClient

    return OpenAiClient(llm, campaign.frozen.base)


def parse(text: str, model: type[A]) -> A:
    """The one JSON object in an answer, which may have prose or a code fence around it. Raises ValueError."""
    text = text.rpartition("</think>")[2]
    try:
        found, end = json.JSONDecoder().raw_decode(text, text.index("{"))
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if re.search(r'\{\s*"', text[end:]):
        raise ValueError("more than one JSON object")
    return model.model_validate(found)


class Counsel:
    """One agent's line to the model, for one campaign."""

    def __init__(self, campaign: Campaign, client: Client, role: Literal["planner", "judge"]) -> None:
        self._client = client
        self._role = role
        self._log = Writer(campaign.exchanges_path)
        self._lock = threading.Lock()
        self._timeout_s = campaign.spec.llm.timeout_s

    def pose(self, subject: str, messages: Messages, model: type[A], schema: dict[str, Any]) -> Callable[[], A | None]:
        """Put the question on record and start its clock. The result fetches the answer: None if it is no good."""
        exchange = Exchange(id=uuid.uuid4().hex, role=self._role, subject=subject, messages=messages)
        self._record(exchange)
        posed = time.monotonic()

        def left_s() -> float:
            if (left := posed + self._timeout_s - time.monotonic()) <= 0:
                raise TimeoutError
            return left

        def answer() -> A | None:
            parsed = None
            try:
                text = self._client.ask(messages, schema, left_s())[:MAX_ANSWER]
                exchange.answer = text.encode(errors="replace").decode()
                left_s()
                parsed = parse(exchange.answer, model)
                exchange.fate, exchange.verdict = "answered", getattr(parsed, "verdict", None)
            except TimeoutError:
                exchange.problem = f"no answer within {self._timeout_s:g} s"
            except (ServerError, ValueError) as error:
                exchange.fate = "error" if isinstance(error, ServerError) else "malformed"
                exchange.problem = ascii(str(error)[:1000])
            exchange.latency_s = time.monotonic() - posed
            self._record(exchange)
            return parsed

        return answer

    def _record(self, exchange: Exchange) -> None:
        with self._lock:
            self._log.append(exchange)
