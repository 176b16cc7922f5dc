"""The key for an endpoint."""

import os
from pathlib import Path

from pipeline.errors import InputError
from pipeline.study.llm import Llm


def read_key(llm: Llm, base: Path) -> str:
    """The key, or "" if the study names none. It is read for each request, since tokens expire, and never stored."""
    try:
        if llm.api_key_file:
            key = (base / Path(llm.api_key_file).expanduser()).read_text(encoding="utf-8-sig", errors="replace").strip()
        else:
            key = os.environ.get(llm.api_key_env or "", "").strip()
    except OSError as error:
        raise InputError(f"llm.api_key_file cannot be read: {error.strerror}. It is the path of a file.") from None
    if (llm.api_key_file or llm.api_key_env) and not (key and key.isascii() and key.isprintable()):
        raise InputError(f"llm: expected a key of one line in {llm.api_key_file or llm.api_key_env}, which has none")
    return key
