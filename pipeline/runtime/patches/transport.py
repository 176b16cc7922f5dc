"""Dragon's TCP agent. It carries both the launcher's messages and the program's, and owns every port that we open."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any

from dragon.transport.tcp.client import Client
from dragon.transport.tcp.transport import StreamTransport

from pipeline.runtime.credentials import CREDENTIALS, tls_context
from pipeline.runtime.patches.waiting import next_sleep_s
from pipeline.runtime.patching import patch


def apply() -> None:
    require_credentials()
    patch(StreamTransport, "connect", _connect)
    _sleep_between_messages()


def _sleep_between_messages() -> None:
    """The agent starts a stock wait after each message and ten times a second, and each spins for some 50 ms."""

    async def recv(client: Any) -> Any:
        start = time.monotonic()
        while not client._channel.poll(timeout=0):
            await asyncio.sleep(next_sleep_s(time.monotonic() - start))
        return await stock(client)

    stock = patch(Client, "recv", recv)


def require_credentials() -> None:
    """The agent's own TLS asks no client for a certificate, so it stays off and this takes its place."""

    def with_tls(self: Any, address: Any) -> None:
        stock(self, address)
        path = Path(os.environ[CREDENTIALS])  # Without them the agent does not start.
        self.server_options["ssl"] = tls_context(path, server=True)
        self.default_connection_options["ssl"] = tls_context(path, server=False)

    stock = patch(StreamTransport, "__init__", with_tls)


async def _connect(transport: Any, address: Any) -> Any:
    """The oldest open connection to that peer, or a new one.

    When two agents call each other at once, the stock method closes one of the two connections. What the peer has
    already written to it is then lost, and a handshake makes that race far likelier. So both stay open.
    """
    while not (writers := [writer for writer in transport._writers[address] if not writer.is_closing()]):
        try:
            await transport._open_connection(address)
        except ConnectionRefusedError:  # The peer does not listen yet.
            await asyncio.sleep(transport.CONNECT_RETRY_INTERVAL)
    return writers[0]
