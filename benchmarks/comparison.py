"""Throughput of the product and its peers on one workload, and checks that their outputs agree."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.output import Row, format_number, format_rate, format_status

PRODUCT = "boundedbayes"
MAX_STANDARD_ERRORS = 5


@dataclass(frozen=True)
class PeerComparison:
    workload: str
    rates: dict[str, float]  # by implementation, the product included
    target_ratios: dict[str, float]  # by peer name, or "fastest" for the fastest peer

    def compute_ratio(self, peer: str) -> float:
        peer_rates = {name: rate for name, rate in self.rates.items() if name != PRODUCT}
        peer_rate = max(peer_rates.values()) if peer == "fastest" else peer_rates[peer]
        return self.rates[PRODUCT] / peer_rate

    def to_row(self) -> Row:
        ratios = "; ".join(map(self._format_ratio, self.target_ratios))
        rates = {name: format_rate(rate) for name, rate in self.rates.items()}
        return {"Workload": self.workload, "Ratio (target)": ratios, **rates}

    def _format_ratio(self, peer: str) -> str:
        ratio, target = self.compute_ratio(peer), self.target_ratios[peer]
        return f"{format_number(ratio)}× {peer} ({target:g}×: {format_status(ratio >= target)})"


def assert_tables_match(
    peer: str, actual: pd.DataFrame, expected: pd.DataFrame, tolerance: float
) -> None:
    """Assert that the peer's table has the product's columns, dtypes, row order and values."""
    if set(actual) != set(expected):
        raise AssertionError(f"{peer} records {list(actual)}; expected {list(expected)}")
    reordered = actual[expected.columns]
    pd.testing.assert_frame_equal(reordered, expected, rtol=0, atol=tolerance, obj=peer)


def assert_means_match(
    peer: str, actual: np.ndarray, expected: np.ndarray, *, cluster_size: int = 1
) -> None:
    """Assert equal means within sampling error. Up to `cluster_size` values are correlated."""
    variance = actual.var() / len(actual) + expected.var() / len(expected)
    standard_error = np.sqrt(cluster_size * variance)
    if not abs(actual.mean() - expected.mean()) <= MAX_STANDARD_ERRORS * standard_error:
        raise AssertionError(
            f"{peer} gives a mean of {actual.mean():.5f} and the product {expected.mean():.5f}, "
            f"with a standard error of {standard_error:.5f}"
        )
