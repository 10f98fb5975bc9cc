"""What a `Fit` asks of this package."""

from collections.abc import Callable
from secrets import randbits
from typing import cast

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError
from boundedbayes._core.memory import require_memory
from boundedbayes._core.random_streams import derive_stream
from boundedbayes.fitting.checks import chance, statistics
from boundedbayes.fitting.checks.design import FittedDesign
from boundedbayes.fitting.checks.replication import ParameterDraws, Replicator

type ParameterSampler = Callable[[int, np.random.Generator, bool], ParameterDraws]
"""From a number of replicates, a generator, and whether effects are conditional on the data."""

MAX_DEFAULT_ROW_COUNT = 60_000
_BYTES_PER_ROW = 32  # of a replicate's own columns; it shares the others
_BYTES_PER_REPLICATE = 4096


class PredictiveChecker:
    """Replicates, checks and tests of the responses of `design`."""

    def __init__(self, design: FittedDesign, draw_parameters: ParameterSampler) -> None:
        self._design, self._replicator = design, Replicator(design)
        self._draw_parameters = draw_parameters

    def simulate_tables(
        self, count: int, seed: int | None, *, is_conditional: bool
    ) -> list[pd.DataFrame]:
        self._validate_count(count, 1, _BYTES_PER_ROW * len(self._design.dataset.table))
        seed = randbits(63) if seed is None else seed
        draws = self._draw_seeded_parameters(count, seed, is_conditional)
        replicates = self._replicator.iterate_replicates(draws, count, seed)
        return list(map(self._replicator.tabulate_replicate, replicates))

    def tabulate_checks(
        self, count: int | None, seed: int, *, is_conditional: bool
    ) -> pd.DataFrame:
        """Without a `count`, the cost is bounded by fewer replicates and participants."""
        design, indices = self._design, cast(Array | slice, slice(None))
        if count is None:
            design, indices = design.subsample_participants(MAX_DEFAULT_ROW_COUNT)
            count = statistics.select_replicate_count(design)
        participant_count = self._design.likelihood.participant_count
        self._validate_count(count, statistics.MIN_REPLICATE_COUNT, 8 * participant_count)
        draws = self._draw_seeded_parameters(count, seed, is_conditional).select_participants(
            indices
        )
        replicator = self._replicator if design is self._design else Replicator(design)
        replicates = replicator.iterate_replicates(draws, count, seed)
        checks = statistics.tabulate_checks(replicator, replicates)
        return checks.assign(sample_share=design.likelihood.participant_count / participant_count)

    def describe_chance_responding(self) -> str | None:
        """A warning if the responses are no better than chance."""
        if (result := chance.detect_chance_responding(self._replicator)) is None:
            return None
        return chance.describe_chance_responding(result, self._replicator.primary.reversal_causes)

    def list_impossibility_warnings(self) -> list[str]:
        """A warning if the fitted model gives some responses probability 0."""
        rows = self._design.table_rows[self._replicator.primary.find_impossible_responses()]
        if not len(rows):
            return []
        location = self._design.dataset.table.format_location(int(rows.min()))
        subject = "1 response is" if len(rows) == 1 else f"{len(rows):,} responses are"
        return [
            f"{subject} impossible under this model, starting at {location}. Without lapses, a "
            "learner never chooses against decisive evidence, so the log-likelihood, AIC and BIC "
            "are arbitrary and the estimates may be biased. Make `lapse` free, or give it a value "
            "above 0."
        ]

    def _draw_seeded_parameters(
        self, count: int, seed: int, is_conditional: bool
    ) -> ParameterDraws:
        rng = np.random.default_rng(derive_stream(seed, "replicate parameters"))
        return self._draw_parameters(count, rng, is_conditional)

    def _validate_count(self, count: int, minimum: int, replicate_bytes: int) -> None:
        if count < minimum:
            raise InputError(f"`count` must be at least {minimum}, not {count}.")
        size = count * (replicate_bytes + _BYTES_PER_REPLICATE)
        require_memory(size, f"Simulating {count:,} replicates", "Lower `count`.")
