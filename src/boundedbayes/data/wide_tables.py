"""Reshape a table with columns for each trial into a table with a row for each trial."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.data.headers import format_headers, group_numbered_headers, normalize_header

PLACEHOLDERS = ("wave", "block", "trial")
PLACEHOLDER_PATTERN = re.compile(r"\{(wave|block|trial)\}", re.IGNORECASE)
# Words in a header that suggest its column's name. They only select the example in a message.
NAME_HINTS = {
    "report": ("guess", "belief", "posterior", "estimate", "prob", "slider"),
    "response": ("choice", "answer", "decision"),
    "observation": ("chip", "draw", "signal", "ball", "bead"),
}

type Key = tuple[str, ...]  # the value of each placeholder


class LongTable(NamedTuple):
    """Rows indexed by line number, and for each pattern the original header of each row's cell."""

    frame: pd.DataFrame
    cell_headers: Mapping[str, Array]


class _PatternMatch(NamedTuple):
    placeholders: tuple[str, ...]
    column_by_key: dict[Key, int]


def reshape_to_long(
    frame: pd.DataFrame, columns: Mapping[str, str], kept_headers: Collection[str], source_name: str
) -> LongTable:
    """`frame` with a column for each pattern in `columns`, and for each of their placeholders.

    The other columns are repeated on each row, except for numbered series that are not in the
    normalized `kept_headers`. Without patterns, `frame` is unchanged.
    """
    patterns = [
        header
        for header in columns.values()
        if PLACEHOLDER_PATTERN.search(header) and header not in frame
    ]
    if not patterns:
        return LongTable(frame, {})
    headers = frame.columns.tolist()
    matches = {pattern: _match_pattern(pattern, headers, source_name) for pattern in patterns}
    placeholders, keys = _list_row_keys(matches)
    row_indices = np.repeat(np.arange(len(frame)), len(keys))
    key_indices = np.tile(np.arange(len(keys)), len(frame))

    matched = {
        headers[index] for match in matches.values() for index in match.column_by_key.values()
    }
    numbered = {
        header
        for group in group_numbered_headers(headers)
        if len(set(group)) > 1
        for header in group
        if normalize_header(header) not in kept_headers
    }
    carried = frame.loc[:, [header not in matched and header not in numbered for header in headers]]
    new_columns, cell_headers = {}, {}
    for pattern, match in matches.items():
        positions = [placeholders.index(name) for name in match.placeholders]
        own_keys = [tuple(key[position] for position in positions) for key in keys]
        order = {key: index for index, key in enumerate(match.column_by_key)}
        wide_columns = frame.iloc[:, list(match.column_by_key.values())].items()
        stacked = pd.concat([column for _, column in wide_columns], ignore_index=True)
        blocks = np.array([order.get(key, -1) for key in own_keys])[key_indices]
        cell_indices = np.where(blocks < 0, -1, blocks * len(frame) + row_indices)
        new_columns[pattern] = stacked.array.take(cell_indices, allow_fill=True)
        key_headers = [
            headers[match.column_by_key[key]]
            if key in order
            else _fill_pattern(pattern, dict(zip(match.placeholders, key, strict=True)))
            for key in own_keys
        ]
        cell_headers[pattern] = np.array(key_headers, object)[key_indices]
    # A row that is empty in every pattern, such as a footnote or an unused slot, has no trials.
    is_filled = np.logical_or.reduce([~cells.isna() for cells in new_columns.values()])
    has_trials = is_filled.reshape(len(frame), len(keys)).any(axis=1)
    key_indices = np.where(has_trials[row_indices], key_indices, -1)
    for position, name in enumerate(placeholders):
        if name in map(normalize_header, columns):
            continue
        if name in map(normalize_header, carried.columns):
            raise InputError(
                f"{source_name} has a {name!r} column, and a --column pattern has {{{name}}} too. "
                f"Rename the column, or select it with --column {name}={name}."
            )
        new_columns[name] = pd.array([key[position] for key in keys], "str").take(
            key_indices, allow_fill=True
        )
    return LongTable(carried.take(row_indices).assign(**new_columns), cell_headers)


def list_patterns(headers: Iterable[str]) -> list[str]:
    """A pattern for each series of `headers` that differ only in their numbers."""
    patterns = []
    for group in group_numbered_headers(headers):
        parts = [
            set(values) for values in zip(*(re.split(r"(\d+)", h) for h in group), strict=True)
        ]
        if 0 < (varying_count := sum(len(values) > 1 for values in parts)) <= len(PLACEHOLDERS):
            names = iter(PLACEHOLDERS[-varying_count:])
            patterns.append(
                "".join(f"{{{next(names)}}}" if len(part) > 1 else part.pop() for part in parts)
            )
    return patterns


def suggest_patterns(headers: Iterable[str], missing: Sequence[tuple[str, ...]]) -> str:
    """Sentences on how to map the `missing` names to patterns, if `headers` has numbered series."""
    if not (patterns := list_patterns(headers)):
        return ""
    options = []
    missing = [names for names in missing if not {*names} & {*PLACEHOLDERS}] or [("NAME",)]
    for names in missing:
        candidates = (
            f"--column '{name}={pattern}'"
            for name in names
            for word in (name, *NAME_HINTS.get(name, ()))
            for pattern in patterns
            if word in pattern.lower().rpartition("player.")[2].replace("{trial}", "")
        )
        options.append(next(candidates, ""))
    example = " ".join(filter(None, options)) or f"--column '{missing[-1][0]}={patterns[0]}'"
    return (
        " If it is a wide table, with columns for each trial, map a pattern, such as "
        f"{example}. Its patterns are: {format_headers(patterns)}."
    )


def _fill_pattern(pattern: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER_PATTERN.sub(lambda match: values[match[1].lower()], pattern)


def _compile_pattern(pattern: str, allow_names: bool) -> re.Pattern[str]:
    """A regular expression in which ``{trial}`` is a number. The others may be names."""
    parts = PLACEHOLDER_PATTERN.split(pattern)
    names = [name.lower() for name in parts[1::2]]
    if "" in parts[2:-1:2] or len(set(names)) < len(names):
        raise InputError(
            f"The --column pattern {pattern!r} is ambiguous. Use each placeholder once, with text "
            "between placeholders."
        )
    name_expression = r"\w+?" if "." in pattern else r"[^\W_]+?"
    parts[::2] = [
        r"[\s_.-]+".join(map(re.escape, re.split(r"[\s_.-]+", text))) for text in parts[::2]
    ]
    parts[1::2] = [
        f"(?P<{name}>{name_expression if allow_names and name != 'trial' else '[0-9]+'})"
        for name in names
    ]
    return re.compile("".join(parts), re.IGNORECASE)


def _match_pattern(pattern: str, headers: Sequence[str], source_name: str) -> _PatternMatch:
    """The columns of `pattern`. Names match only if numbers do not, since rt_1 is no block."""
    for allow_names in (False, True):
        expression = _compile_pattern(pattern, allow_names)
        placeholders = tuple(name for name in PLACEHOLDERS if name in expression.groupindex)
        column_by_key: dict[Key, int] = {}
        for index, header in enumerate(headers):
            if match := expression.fullmatch(header.strip()):
                key = tuple(re.sub(r"^0+(?=\d+$)", "", match[name]) for name in placeholders)
                if column_by_key.setdefault(key, index) != index:
                    raise InputError(
                        f"{source_name} has two columns for the same {placeholders[-1]} of "
                        f"{pattern!r}: {headers[column_by_key[key]]!r} and {header!r}. "
                        "Rename or remove one."
                    )
        if column_by_key:
            return _PatternMatch(placeholders, column_by_key)
    raise InputError(
        f"{source_name} has no column that matches the pattern {pattern!r}. "
        f"{suggest_name(pattern, list_patterns(headers) or headers)}"
    )


def _list_row_keys(matches: Mapping[str, _PatternMatch]) -> tuple[tuple[str, ...], list[Key]]:
    """The placeholders in use, and their values in the patterns that have all of them."""
    used_names = {name for match in matches.values() for name in match.placeholders}
    placeholders = tuple(name for name in PLACEHOLDERS if name in used_names)
    complete = [match for match in matches.values() if match.placeholders == placeholders]
    if not complete:
        raise InputError(
            f"One of the --column patterns {', '.join(map(repr, matches))} must have all of the "
            f"placeholders that they use: {', '.join(placeholders)}."
        )
    keys = dict.fromkeys(key for match in complete for key in match.column_by_key)
    return placeholders, list(keys)
