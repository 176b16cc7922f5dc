"""Recognising keys and tokens, which must not be stored with a function."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.errors import InputError

MIN_LENGTH = 8  # A shorter value would be found by chance.
_VARIABLE = re.compile(r"(key|token|secret|pass(word|wd)?|credentials?)$", re.IGNORECASE)
# In a program, a mere "key" is usually that of a dict, and "end_token" a word to look for.
_NAME = re.compile(
    r"((api|access|secret|private|licen[cs]e)[-_]?key|(^|api_|access_|auth_|hf_|github_)token|secret|passw(or)?d)$",
    re.IGNORECASE,
)
_NO_SECRET = re.compile(r".*\s.*|[A-Z]+(_[A-Z]+)*|[~./].*", re.DOTALL)  # A sentence, a variable's name or a path.
_WORD = re.compile(r"([A-Z]?[a-z]{1,14}|[A-Z]{1,15})[:=]?")  # What a parser calls a token.
_WELL_KNOWN = re.compile(
    r"\b(sk-(?=[\w-]*\d)(?=[\w-]*[A-Za-z0-9]{16})[\w-]{20,}"
    r"|(hf|gh[pousr])_[A-Za-z0-9]{30,}|github_pat_\w{30,}|AKIA[A-Z0-9]{16}\b)"
    r"|Bearer [\w.-]{16,}|-----BEGIN [A-Z ]*PRIVATE KEY|://[\w.-]+:[^\s/@{}%$]+@"
)


class Secret(InputError):
    """Its message says what was found, and never shows the value."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"holds {what}, which would be stored in the output folder. Have the solver read it when it runs, "
            "from os.environ or from a file"
        )


def require_no_secret_in(settings: Iterable[tuple[str, Any]]) -> None:
    """Raise InputError if a study's setting, given by its dotted key, holds a key or a token."""
    secrets = Secrets({})
    for key, value in settings:
        try:
            secrets.check_text(str(value))
        except Secret as secret:
            raise InputError(f"{key} {secret}") from None


class Secrets:
    """Each check raises Secret. `known` has further values to look for, by what to call them."""

    def __init__(self, known: Mapping[str, str]) -> None:
        variables = {f"the value of ${name}": value for name, value in os.environ.items() if _VARIABLE.search(name)}
        values = {what: value for what, value in variables.items() if not value.startswith("/")} | dict(known)
        self._values = {what: value for what, value in values.items() if len(value) >= MIN_LENGTH}

    def check_text(self, text: str) -> None:
        for what, value in self._values.items():
            if value in text:
                raise Secret(what)
        if _WELL_KNOWN.search(text):
            raise Secret("what looks like a key or a password")

    def check_bytes(self, data: bytes) -> None:
        for what, value in self._values.items():
            if os.fsencode(value) in data:
                raise Secret(what)

    def check_named(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        """For variables, attributes and the items of a dict."""
        for name, value in pairs:
            if not (isinstance(name, str) and isinstance(value, str)):
                continue
            if name.lower() == "token" and _WORD.fullmatch(value):
                continue
            if _NAME.search(name) and len(value) >= MIN_LENGTH and not _NO_SECRET.fullmatch(value):
                raise Secret(f"a text named {name}")
            if name == "PATH" and value == os.environ.get("PATH"):
                raise Secret("a copy of the environment")
