"""Domains: the items that concepts classify."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Ints, Masks
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.validation import validate_arguments
from boundedbayes.lot.opcodes import CONSTANTS, MAX_VALUES, OPERATORS

MAX_ITEMS = 4096
POSITION_FEATURE = "position"
POSITION_VALUES = ("top", "bottom", "left", "right")
RESERVED_NAMES = {*CONSTANTS, *OPERATORS, "feature"}


class Domain:
    """Items made of feature values, optionally laid out on a grid.

    Programs cannot distinguish two copies of an item in the same region of the grid, so the unit
    that they classify is the *stimulus type*, or *kind*: an item in a region. Stimulus type ``k``
    is item ``k % len(items)``.

    Parameters
    ----------
    features
        The values of each feature, such as ``{"colour": ["red", "blue"]}``.
    layout
        The row and column counts of a grid, filled row by row. It adds the feature ``position``:
        top and bottom if there are several rows, left and right if there are several columns. A
        middle row or column has neither value.
    items
        The items that exist, such as ``["big red circle"]``. By default, every combination.

    Attributes
    ----------
    values_by_feature : dict
        The values of each feature, including ``position``.
    values : tuple of str
        All feature values, in opcode order.
    items : tuple of str
        Each item's feature values, separated by spaces.
    value_matrix : ndarray of bool, shape (values, stimulus types)
        Whether each stimulus type has each value.
    """

    @validate_arguments
    def __init__(
        self,
        features: Mapping[str, Sequence[str]],
        *,
        layout: tuple[int, int] | None = None,
        items: Sequence[str] | None = None,
    ) -> None:
        self.features = {name: tuple(values) for name, values in features.items()}
        self.layout = layout
        slot_regions = _compute_slot_regions(layout)
        regions = list(dict.fromkeys(slot_regions))
        positions = tuple(
            value for value in POSITION_VALUES if any(value in region for region in regions)
        )
        # A list, so that validation detects a user's feature that is also named "position".
        all_features = list(self.features.items())
        if positions:
            all_features.append((POSITION_FEATURE, positions))
        _validate_features(all_features)
        self.values_by_feature = dict(all_features)
        self.values = tuple(value for _, values in all_features for value in values)
        self._value_lookup = {
            value.lower(): (name, value)
            for name, values in self.features.items()
            for value in values
        }

        item_count = prod(map(len, self.features.values())) if items is None else len(items)
        if not 0 < item_count <= MAX_ITEMS:
            raise InputError(
                f"The domain has {item_count:,} items, and the limit is 1 to {MAX_ITEMS:,}. "
                "Use fewer features, or list the items that occur under `items`."
            )
        combinations = (
            product(*self.features.values()) if items is None else map(self._parse_item, items)
        )
        self._item_indices = {item: index for index, item in enumerate(dict.fromkeys(combinations))}
        self.items = tuple(" ".join(item) for item in self._item_indices)

        self._region_indices = np.array(list(map(regions.index, slot_regions)), np.int32)
        stimulus_types = [{*item, *region} for region in regions for item in self._item_indices]
        self.value_matrix: Bools = np.array(
            [[value in type_values for type_values in stimulus_types] for value in self.values]
        )
        self._comparison_key = (tuple(all_features), layout, self.items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self._comparison_key == other._comparison_key

    def __hash__(self) -> int:
        return hash(self._comparison_key)

    def __repr__(self) -> str:
        return f"Domain({self.features}, layout={self.layout})"

    @property
    def stimulus_type_count(self) -> int:
        return int(self.value_matrix.shape[1])

    def item_number(self, item: str) -> int:
        """The index in `items` of a phrase such as "big red circle", in any order or case."""
        values = self._parse_item(item)
        if values not in self._item_indices:
            raise InputError(f"{item!r} is not one of the domain's `items`.")
        return self._item_indices[values]

    def kinds(self, items: Array) -> Ints:
        """The kinds of groups of item numbers, whose last axis runs over the slots."""
        region_indices = np.resize(self._region_indices, items.shape[-1])
        return np.asarray(items + region_indices * len(self.items), np.int32)

    def group(self, items: Sequence[str]) -> Ints:
        """The kinds of one group of items, given in words and in slot order."""
        if self.layout and len(items) % prod(self.layout):
            row_count, column_count = self.layout
            raise InputError(
                f"A group on the {row_count}×{column_count} grid needs "
                f"{prod(self.layout)} items, not {len(items)}."
            )
        return self.kinds(np.array([self.item_number(item) for item in items], np.int32))

    def _parse_item(self, item: str) -> tuple[str, ...]:
        """Return the item's value of each feature, in feature order."""
        item_values: dict[str, str] = {}
        for token in item.split():
            if token.lower() not in self._value_lookup:
                hint = suggest_name(token, self._value_lookup)
                raise InputError(f"Unknown feature value {token!r} in {item!r}. {hint}")
            feature, value = self._value_lookup[token.lower()]
            if item_values.setdefault(feature, value) != value:
                raise InputError(f"{item!r} has two values of {feature}.")
        if missing_features := [name for name in self.features if name not in item_values]:
            raise InputError(f"{item!r} has no value for {' or '.join(missing_features)}.")
        return tuple(item_values[name] for name in self.features)


def pack_bits(bits: Bools) -> Masks:
    """Pack the last axis into 64-bit words, with element 0 as bit 0 of word 0."""
    word_count = max(1, (bits.shape[-1] + 63) // 64)
    padded_bytes = np.zeros((*bits.shape[:-1], 8 * word_count), np.uint8)
    packed_bytes = np.packbits(bits, axis=-1, bitorder="little")
    padded_bytes[..., : packed_bytes.shape[-1]] = packed_bytes
    return padded_bytes.view("<u8").astype(np.uint64, copy=False)


def _compute_slot_regions(layout: tuple[int, int] | None) -> list[tuple[str, ...]]:
    """Return the position values of each slot, in row-major order."""
    row_count, column_count = layout or (1, 1)
    if not (row_count > 0 and column_count > 0 and row_count * column_count <= MAX_ITEMS):
        raise InputError(
            f"A layout needs 1 to {MAX_ITEMS:,} slots, not {row_count}×{column_count}."
        )
    return [
        _get_axis_position(row, row_count, "top", "bottom")
        + _get_axis_position(column, column_count, "left", "right")
        for row in range(row_count)
        for column in range(column_count)
    ]


def _get_axis_position(
    index: int, length: int, first_half: str, second_half: str
) -> tuple[str, ...]:
    """Return the name of the half that contains `index`, or no name for the midpoint."""
    if 2 * index + 1 == length:
        return ()
    return (first_half if 2 * index < length else second_half,)


def _validate_features(features: Sequence[tuple[str, Sequence[str]]]) -> None:
    if not features or not all(values for _, values in features):
        raise InputError("A domain needs at least one feature, and each feature needs values.")
    value_count = sum(len(values) for _, values in features)
    if value_count > MAX_VALUES:
        raise InputError(
            f"A domain can have at most {MAX_VALUES} feature values in total, not {value_count}."
        )
    names = [name for feature, values in features for name in (feature, *values)]
    for name in names:
        if not re.fullmatch(r"[^\s(),]+", name):
            raise InputError(f"The name {name!r} must be one word, without parentheses or commas.")
        if name.lower() in RESERVED_NAMES:
            raise InputError(f"{name!r} is reserved by the grammar. Rename the feature or value.")
    for name, occurrence_count in Counter(name.lower() for name in names).items():
        if occurrence_count > 1:
            raise InputError(
                f"{name!r} names two features or values. Programs refer to them by name alone, "
                "so each name must be unique."
            )


FILTERS = Domain(
    {
        "size": ["big", "small"],
        "colour": ["red", "green", "blue"],
        "shape": ["circle", "square", "triangle"],
    },
    layout=(2, 4),
)
"""The filter domain of Mills et al. (2023): 18 items on a 2×4 grid, so 72 stimulus types."""
