import threading
import time

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from boundedbayes._core.errors import InputError
from boundedbayes.storage import parquet

FRAME = pd.DataFrame(
    {
        "agent": np.arange(5, dtype=np.int32),
        "byte": np.array([0, 255, 3, 4, 5], np.uint8),
        "mask": np.array([0, 2**64 - 1, 2**63, 4, 5], np.uint64),
        "llr": [np.inf, -np.inf, np.nan, 5e-324, 0.1],
        "single": np.float32([1, 2, 3, 4, 0.1]),
        "correct": [True, False, True, True, False],
        "cohort": pd.Categorical(["b", "λ", None, "b", "a"], ["λ", "unused", "b", "a"]),
        "ordered": pd.Categorical(list("ababa"), ["b", "a"], ordered=True),
        "numbered": pd.Categorical([2, 1, 2, 2, 1], [2, 1, 7]),
        "none": pd.Categorical([None] * 5, ["x"]),
        "a.b": ["x", "", None, "007", "NA"],
    }
)


@pytest.mark.parametrize("row_count", [0, 1, 5])
def test_table_round_trips_exactly(tmp_path, monkeypatch, row_count):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 2)
    parquet.write_table(tmp_path / "t", FRAME[:row_count])
    pd.testing.assert_frame_equal(
        parquet.read_table(tmp_path / "t"), FRAME[:row_count], check_exact=True
    )


def test_numbers_round_trip_when_first_batch_is_unrepresentative(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 2)
    values = [0.1, 0.2, np.nan, np.inf]
    frame = pd.DataFrame({"kl": values, "age": values, "trial": [1, 1, 2, -(2**63)]})
    with parquet.TableWriter(tmp_path / "t", nullable=["age"]) as writer:
        writer.write(frame)
    pd.testing.assert_frame_equal(parquet.read_table(tmp_path / "t"), frame, check_exact=True)
    assert pq.read_table(tmp_path / "t")["age"].null_count == 1  # R reads it as NA


def test_repeated_floats_are_compressed(tmp_path):
    values = np.random.default_rng(0).choice([0.1, 0.7], 100_000)
    parquet.write_table(tmp_path / "t", pd.DataFrame({"x": values}))
    assert (tmp_path / "t").stat().st_size < values.nbytes / 4


def test_categories_may_grow_between_batches(tmp_path):
    labels = [["only"], [f"c{index}" for index in range(300)]]
    with parquet.TableWriter(tmp_path / "t") as writer:
        for batch_labels in labels:
            writer.write(pd.DataFrame({"c": pd.Categorical(batch_labels, batch_labels)}))
    column = parquet.read_table(tmp_path / "t")["c"]
    assert list(column) == list(column.cat.categories) == labels[0] + labels[1]


def test_checksum_detects_flipped_bit(tmp_path):
    path = tmp_path / "t"
    parquet.write_table(path, pd.DataFrame({"x": np.random.default_rng(0).random(5000)}))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="corrupt"):
        parquet.read_table(path)


def test_high_cardinality_categories_are_stored_once(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 1000)
    labels = [str(index) for index in np.random.default_rng(0).random(20_000)]
    frame = pd.DataFrame({"c": pd.Categorical(labels, labels)})
    parquet.write_table(tmp_path / "t", frame)
    pd.testing.assert_frame_equal(parquet.read_table(tmp_path / "t"), frame)
    assert (tmp_path / "t").stat().st_size < 2 * len("".join(labels))


def test_interrupt_during_thread_start_waits_for_pending_write(tmp_path, monkeypatch):
    start_thread, write_started, events = threading.Thread.start, threading.Event(), []

    def start_then_interrupt(thread):
        start_thread(thread)
        write_started.wait()
        raise KeyboardInterrupt

    def write_slowly(*_):
        write_started.set()
        time.sleep(0.05)
        events.append("written")

    monkeypatch.setattr(threading.Thread, "start", start_then_interrupt)
    monkeypatch.setattr(parquet.pq.ParquetWriter, "write_table", write_slowly)
    with pytest.raises(KeyboardInterrupt):
        parquet.write_table(tmp_path / "table.parquet", pd.DataFrame({"x": [1]}))
    assert events == ["written"]
