"""Checking the arguments of the public functions, so that a slip gets an InputError and no TypeError."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import InputError
from pipeline.options import worded_for_python
from pipeline.study.base import unknown
from pipeline.study.plain import wrong_type


def public[**P, R](further_keywords: Iterable[str] = ()) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Refuse a call that does not fit the signature. Messages name options as a caller in Python gives them."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        parameters = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
        keywords = [*(each.name for each in parameters), *further_keywords]

        @functools.wraps(function)
        def checked(*arguments: P.args, **given: P.kwargs) -> R:
            if strange := [name for name in given if name not in keywords]:
                raise InputError(f"{function.__name__}: {unknown('keyword', strange[0], keywords)}")
            try:
                signature.bind(*arguments, **given)
            except TypeError as error:
                usage = f"{function.__name__}{inspect.Signature(parameters)}"
                raise InputError(f"{function.__name__}: {error}; expected {usage}") from None
            with worded_for_python():
                return function(*arguments, **given)

        return checked

    return decorate


def as_path(name: str, value: Any, accepted: str) -> Path:
    text = os.fsdecode(value) if isinstance(value, str | os.PathLike) else ""
    if not text or "\0" in text:
        raise wrong_type(name, value, accepted)
    return Path(os.path.expanduser(text))


def as_switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise wrong_type(name, value, "True or False")
    return bool(value)


def as_texts(name: str, value: Any, accepted: str) -> list[str]:
    """One text counts as a list of one."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) != 0
    texts = list(value) if is_many else [value]
    if not all(isinstance(text, str) for text in texts):
        raise wrong_type(name, value, accepted)
    return [str(text) for text in texts]
