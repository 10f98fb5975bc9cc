"""The cells of a study, their labels in its tables, and the seeds of its replicates."""

from collections.abc import Iterable, Mapping
from io import StringIO
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from ruamel.yaml import YAML

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError
from boundedbayes._core.random_streams import derive_stream
from boundedbayes.config import serialization
from boundedbayes.scenario import Scenario

REPLICATE_COLUMN = "replicate"
_MAX_EXACT_INTEGER = 2**53  # in a float64


class Grid:
    """The Cartesian product of the values of each key, with the last key changing fastest."""

    def __init__(self, values_by_key: Mapping[str, Any]) -> None:
        self.values = {key: _validate_values(key, values) for key, values in values_by_key.items()}
        self.labels = {key: _create_labels(key, values) for key, values in self.values.items()}
        self._shape = [len(values) for values in self.values.values()]
        self.cell_count = prod(self._shape)
        self._label_arrays = {key: _encode_labels(labels) for key, labels in self.labels.items()}

    def get_cell_values(self, cell_index: int) -> dict[str, Any]:
        value_indices = np.unravel_index(cell_index, self._shape)
        return {
            key: values[index]
            for (key, values), index in zip(self.values.items(), value_indices, strict=True)
        }

    def get_label_columns(self, cell_indices: Array) -> dict[str, pa.Array]:
        """The labels of these cells, as one column per key."""
        value_indices = np.unravel_index(cell_indices, self._shape) if self._shape else ()
        return {
            key: labels.take(indices)
            for (key, labels), indices in zip(
                self._label_arrays.items(), value_indices, strict=True
            )
        }


def seed_replicate(scenario: Scenario, replicate: int) -> Scenario:
    """A copy of a seeded scenario with the seeds of `replicate`, which every cell shares.

    They count up from a hash, so they never repeat, and seeds 1 and 2 share no replicates.
    """
    seeds = {
        key: (derive_stream("replicates", seed) >> 16) + replicate
        for key in ("seed", "population_seed")
        if (seed := getattr(scenario, key)) is not None
    }
    return scenario.model_copy(update=seeds)


def format_value(value: Any) -> str:
    """`value` as single-line YAML, as `--vary` would take it."""
    if isinstance(value, str):
        return value
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = True
    yaml.width = 1 << 30
    yaml.representer.sort_base_mapping_type_on_output = False
    specified_data = serialization.to_plain_data(value, resolved=False)
    buffer = StringIO()
    yaml.dump(serialization.to_plain_data(specified_data, resolved=True), buffer)
    return buffer.getvalue().strip().removesuffix("\n...")


def _validate_values(key: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"Give the values of {key} as a list, such as [{values!r:.60}].")
    builtin_values = [_convert_to_builtin(value) for value in values]
    if not builtin_values:
        raise InputError(f"{key} has no values. Give at least one.")
    return builtin_values


def _convert_to_builtin(value: Any) -> Any:
    if type(value) is dict:
        return {_convert_to_builtin(key): _convert_to_builtin(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [_convert_to_builtin(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _create_labels(key: str, values: list[Any]) -> list[Any]:
    """The values themselves if they are all Booleans or all numbers, and otherwise strings."""
    value_types = set(map(type, values))
    is_numeric = value_types <= {int, float} and all(
        abs(value) <= _MAX_EXACT_INTEGER for value in values
    )
    if is_numeric or value_types == {bool}:
        labels = values
    else:
        labels = [_format_label(value, ordinal) for ordinal, value in enumerate(values, 1)]
    unique_labels = set()
    for label in labels:
        if label in unique_labels:
            raise InputError(f"{key} has the value {label} twice. Give each value once.")
        unique_labels.add(label)
    return labels


def _format_label(value: Any, ordinal: int) -> str:
    """Python objects have no YAML form and lambdas share a name, so their labels are numbered."""
    try:
        has_name = callable(value) and hasattr(value, "__name__")
        label = str(value.__name__) if has_name else format_value(value)
    except Exception:
        return f"{type(value).__name__} #{ordinal}"
    if "<lambda>" in label or serialization.PYTHON_ONLY in label:
        return f"{label} #{ordinal}"
    return str(label)


def _encode_labels(labels: list[Any]) -> pa.Array:
    array = pa.array(labels)
    return array.dictionary_encode() if isinstance(labels[0], str) else array
