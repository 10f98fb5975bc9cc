"""The error that attributes a failure to the input, and helpers that word it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

_MAX_LISTED_NAMES = 30


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command exits with status 2."""

    result: Any = None
    """If the error stopped a model part-way, the `Result` of the trials that had finished."""


def suggest_name(name: object, known_names: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or lists them all."""
    names = list(known_names)
    by_lowercase = {known.lower(): known for known in names}
    if matches := get_close_matches(str(name).lower()[:100], by_lowercase, n=1):
        return f"Did you mean {by_lowercase[matches[0]]!r}?"
    ellipsis = ", …" if len(names) > _MAX_LISTED_NAMES else ""
    return f"Choose from: {', '.join(names[:_MAX_LISTED_NAMES])}{ellipsis}."


@contextmanager
def wrap_user_errors(caller: str, hint: str = "") -> Iterator[None]:
    """Re-raise an exception from user code as an `InputError` that names `caller`."""
    try:
        yield
    except Exception as error:
        message = f"{caller} raised {type(error).__name__}: {error}"
        raise InputError(f"{message.rstrip('.')}. {hint}" if hint else message) from error
