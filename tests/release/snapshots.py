"""Encode tables as JSON snapshots, store them, and compare a table with its snapshot.

Snapshots do not use the package's own readers or writers, so a fault in those cannot cancel out.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd

RELEASE_DIRECTORY = Path(__file__).parent
ROUNDING_TOLERANCE = {"rtol": 1e-9, "atol": 1e-11}


def write_snapshot(name, snapshot):
    path = RELEASE_DIRECTORY / f"{name}.json.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(snapshot).encode(), mtime=0))


def read_snapshot(name):
    return json.loads(gzip.decompress((RELEASE_DIRECTORY / f"{name}.json.gz").read_bytes()))


def encode_column(column):
    encoded = {
        "name": column.name,
        "dtype": str(column.dtype),
        "values": [None if pd.isna(value) else value for value in column.tolist()],
    }
    if isinstance(column.dtype, pd.CategoricalDtype):
        encoded["categories"] = column.dtype.categories.tolist()
        encoded["ordered"] = column.dtype.ordered
    return encoded


def encode_table(table):
    levels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    return {
        "index": [encode_column(level) for level in levels],
        "columns": [encode_column(column) for _, column in table.items()],
    }


def encode_tables(tables):
    return {name: encode_table(table) for name, table in tables.items()}


def assert_floats_close(actual, expected, column_name):
    np.testing.assert_allclose(actual, expected, **ROUNDING_TOLERANCE, err_msg=column_name)


def assert_table_matches(table, snapshot, compare_floats=assert_floats_close, *, check_dtypes=True):
    """Compare float values with `compare_floats(actual, expected, column_name)`.

    The index, column names and order, dtypes, categories and all other values must be equal.
    `check_dtypes=False` skips the dtypes and categories.
    """
    if "agent" in table:  # the trials of paired conditions have gained `participant`
        table = table.drop(columns="participant", errors="ignore")
    encoded = encode_table(table)
    for part in ("columns", "index"):
        actual_names = [column["name"] for column in encoded[part]]
        expected_names = [column["name"] for column in snapshot[part]]
        assert actual_names == expected_names, f"{part}: {actual_names} != {expected_names}"
        for actual, expected in zip(encoded[part], snapshot[part], strict=True):
            name = str(expected["name"])
            for key in ("dtype", "categories", "ordered") if check_dtypes else ():
                assert actual.get(key) == expected.get(key), (
                    f"{key} of {name}: {actual.get(key)} != {expected.get(key)}"
                )
            is_float = expected["dtype"].lower().startswith("float")
            values = [
                np.array(c["values"], float if is_float else object) for c in (actual, expected)
            ]
            assert len(values[0]) == len(values[1]), f"row count of {name}"
            if is_float:
                compare_floats(*values, name)
            else:
                np.testing.assert_array_equal(*values, err_msg=name)
