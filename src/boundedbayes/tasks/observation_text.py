"""Observations as the text of a table, and back."""

from ast import literal_eval
from typing import Any

import numpy as np


def format_observation(observation: Any) -> str:
    """The observation's text, with NumPy's numbers and arrays written as Python literals."""
    return str(_convert_to_literal(observation))


def parse_like_example(text: str, example: Any) -> Any:
    """The observation that `text` spells, of the same type as the observation `example`."""
    if isinstance(example, str):
        return text
    try:
        value = literal_eval(text)
    except ValueError, SyntaxError:
        return text
    return np.array(value) if isinstance(example, np.ndarray) else value


def _convert_to_literal(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {_convert_to_literal(key): _convert_to_literal(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_convert_to_literal, value))
    return value
