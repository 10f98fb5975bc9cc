"""Paths that users supply."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

from boundedbayes._core.errors import InputError

_LONGEST_FILE_NAME = "x" * 64  # a directory's path must leave room for the files inside it


def resolve_user_path(path: str | PathLike[str]) -> Path:
    """The path with `~` expanded. It need not exist, but the system must be able to look it up."""
    try:
        expanded = Path(path).expanduser()
        with suppress(FileNotFoundError, NotADirectoryError):
            (expanded / _LONGEST_FILE_NAME).stat()
    except (OSError, ValueError, RuntimeError) as error:  # RuntimeError: an unknown user after ~
        raise create_path_error(path, error) from None
    return expanded


def create_path_error(path: str | PathLike[str], error: Exception) -> InputError:
    """The error for a path that the system rejects."""
    text = str(path)
    if len(text) > 200:
        text = f"{text[:100]}…{text[-60:]}"
    cause = str(getattr(error, "strerror", None) or error).rstrip(".")
    return InputError(f"Cannot use the path {text!r}: {cause}. Check it, or choose another.")
