"""Turning a stream of bytes into clean lines of bounded length."""

import re

MAX_LINE = 16384
_KEPT = MAX_LINE // 4
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[(@-Z]B?")
_STRAYS = bytes(range(0, 9)) + bytes(range(14, 27)) + bytes(range(28, 32))


class Lines:
    """One stream. A carriage return ends a line; colour codes and control bytes are dropped."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, chunk: bytes) -> str:
        """The lines that `chunk` completes, each ending in a newline."""
        data = self._partial + chunk.replace(b"\r", b"\n")
        cut = data.rfind(b"\n") + 1
        self._partial = _shortened(data[cut:])
        return _clean(data[:cut])

    def close(self) -> str:
        return self.feed(b"\n")


def _clean(data: bytes) -> str:
    if len(data) > MAX_LINE:
        lines = data.split(b"\n")
        if max(map(len, lines)) > MAX_LINE:
            data = b"\n".join(map(_shortened, lines))
    if b"\x1b" in data:
        data = _CONTROLS.sub("", data.decode("latin-1")).encode("latin-1")
    return data.translate(None, _STRAYS).decode(errors="replace").replace("\ufeff", "")


def _shortened(line: bytes) -> bytes:
    """A huge line's two ends. A number that the cut would split is dropped whole."""
    if len(line) <= MAX_LINE:
        return line
    numeric = b"0123456789.+-eEdD"
    head, tail = line[:_KEPT].partition(b" [...] ")[0], line[-_KEPT:]
    head = head.rstrip(numeric) if line[len(head)] in numeric else head
    return head + b" [...] " + (tail.lstrip(numeric) if line[-_KEPT - 1] in numeric else tail)
