"""The growth of the time to read and validate a CSV file with its rows and columns."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.output import Row, format_duration, format_number, format_status
from benchmarks.timing import Timer
from boundedbayes.data import read_reports

TARGET_RATIO = 11
WIDE_COLUMNS = {"report": "urns.{trial}.player.guess", "llr": "urns.{trial}.player.llr"}


def create_long_table(row_count: int, column_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    participants, trials = np.divmod(np.arange(row_count), 10)
    columns = {
        "participant": participants,
        "trial": trials + 1,
        "llr": rng.choice([-0.405, 0.405], row_count),
        "report": rng.integers(0, 101, row_count),
    }
    covariates = {
        f"item_{index}": rng.integers(1, 8, row_count)
        for index in range(column_count - len(columns))
    }
    return pd.DataFrame(columns | covariates)


def create_wide_table(row_count: int, column_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    columns = {"participant": np.arange(row_count)}
    for trial in range(1, column_count // 4 + 1):
        columns |= {
            f"urns.{trial}.player.llr": rng.choice([-0.405, 0.405], row_count),
            f"urns.{trial}.player.guess": rng.integers(0, 101, row_count),
            f"urns.{trial}.player.payoff": np.zeros(row_count, int),
            f"urns.{trial}.subsession.round_number": np.full(row_count, trial),
        }
    return pd.DataFrame(columns)


def time_reading(timer: Timer, table: pd.DataFrame, columns: dict[str, str] | None) -> float:
    with TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "study.csv"), index=False)
        seconds, reports = timer.time_best(partial(read_reports, path, columns=columns))
    trials_per_row = table.shape[1] // 4 if columns else 1
    assert len(reports.frame) == len(table) * trials_per_row
    return seconds


def measure_reading(timer: Timer) -> Iterator[Row]:
    size = timer.select_size
    cases = [  # name, table, patterns, (rows, columns), their multipliers
        ("Long, rows", create_long_table, None, (size(50_000, 50), 6), (10, 1)),
        ("Long, columns", create_long_table, None, (size(1_000, 50), size(100, 5)), (1, 10)),
        ("Wide, rows", create_wide_table, WIDE_COLUMNS, (size(500, 5), size(400, 20)), (10, 1)),
        (
            "Wide, columns",
            create_wide_table,
            WIDE_COLUMNS,
            (size(100, 5), size(1_000, 20)),
            (1, 10),
        ),
    ]
    for name, create_table, columns, shape, multipliers in cases:
        small_seconds = time_reading(timer, create_table(*shape), columns)
        large_seconds = time_reading(timer, create_table(*np.multiply(shape, multipliers)), columns)
        ratio = large_seconds / small_seconds
        yield {
            "Table, multiplied by 10": name,
            "Rows × columns": f"{shape[0]:,} × {shape[1]:,}",
            "Time": format_duration(small_seconds),
            "Time at 10×": format_duration(large_seconds),
            "Ratio (target)": f"{format_number(ratio)} "
            f"({TARGET_RATIO}: {format_status(ratio <= TARGET_RATIO)})",
        }
