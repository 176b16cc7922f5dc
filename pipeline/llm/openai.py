"""Any endpoint that speaks OpenAI's chat completions."""

import asyncio
import json
from pathlib import Path
from typing import Any

import httpx

from pipeline.errors import InputError
from pipeline.llm.client import Messages, ServerError
from pipeline.llm.key import read_key
from pipeline.study.llm import Llm

MAX_BODY_BYTES = 1 << 20


class OpenAiClient:
    def __init__(self, llm: Llm, base: Path) -> None:
        self._llm = llm
        self._base = base
        self._tls = httpx.create_ssl_context()
        self._constrain = True

    def ask(self, messages: Messages, schema: dict[str, Any], timeout_s: float) -> str:
        body = {"model": self._llm.model, "messages": messages, "max_tokens": self._llm.max_tokens, "temperature": 0}
        constraint = {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}
        key = ""
        try:
            key = read_key(self._llm, self._base)
            # HTTP time-outs are per read, so a server that drips would never meet one.
            status, text = asyncio.run(asyncio.wait_for(self._exchange(body, constraint, key), timeout_s))
            if status != httpx.codes.OK:
                raise ServerError(f"HTTP {status}: {text}")
            return _without(key, str(json.loads(text)["choices"][0]["message"]["content"]))
        except (
            httpx.HTTPError,
            httpx.InvalidURL,
            InputError,
            ServerError,
            ValueError,
            LookupError,
            TypeError,
        ) as error:
            raise ServerError(_without(key, f"{type(error).__name__}: {error}")) from None

    async def _exchange(self, body: dict[str, Any], constraint: dict[str, Any], key: str) -> tuple[int, str]:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        async with httpx.AsyncClient(headers=headers, timeout=None, verify=self._tls) as session:
            status, text = await self._post(session, body | constraint if self._constrain else body)
            if self._constrain and status in (400, 422):  # Not every server can constrain its output.
                status, text = await self._post(session, body)
                self._constrain = status != httpx.codes.OK
        return status, text

    async def _post(self, session: httpx.AsyncClient, body: dict[str, Any]) -> tuple[int, str]:
        url = f"{str(self._llm.url).rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        received = b""
        async with session.stream("POST", url, json=body) as response:
            async for chunk in response.aiter_bytes():
                if len(received := received + chunk) > MAX_BODY_BYTES:
                    raise ServerError(f"a reply of more than {MAX_BODY_BYTES} bytes")
        return response.status_code, received.decode(errors="replace")


def _without(key: str, text: str) -> str:
    return text.replace(key, "[key]") if key else text
