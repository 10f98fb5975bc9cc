"""The compiled likelihood of reports about two hypotheses."""

import numpy as np

from boundedbayes._core.array_types import Array
from boundedbayes._kernels.fitting.kalman_filter import KalmanFilter
from boundedbayes._kernels.fitting.segment_filter import SegmentFilter
from boundedbayes.data import Dataset, Reports
from boundedbayes.data.sequence_preprocessing import FilterInputs, get_filter_inputs
from boundedbayes.fitting.log_odds_likelihood import LogOddsLikelihood
from boundedbayes.fitting.report_constraints import has_mixture_parameters
from boundedbayes.fitting.report_scoring import ReportScorer
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.report_noise import EVIDENCE_NODE_EDGES, EVIDENCE_NODE_LOG_WEIGHTS
from boundedbayes.rules.bound_rule import probe_tempering
lazy from boundedbayes._kernels.fitting.mixture_filter import MixtureFilter


class KalmanLikelihood(LogOddsLikelihood):
    """The equivalent of `ReportScorer`, for rules that give exponents."""

    prediction_column = ReportScorer.prediction_column
    _response_column = "report"

    def __init__(self, cohort: Cohort, dataset: Dataset, segment_offsets: Array) -> None:
        assert isinstance(dataset, Reports)
        offsets = segment_offsets.astype(np.int64)
        inputs = FilterInputs(*map(np.ascontiguousarray, get_filter_inputs(dataset)))
        is_budgeted = probe_tempering(cohort.update_rule, {}).is_budgeted
        kernel: SegmentFilter
        if has_mixture_parameters(cohort.specified_parameters):
            kernel = MixtureFilter(
                offsets,
                *inputs,
                *dataset.repeat_inputs,
                node_edges=EVIDENCE_NODE_EDGES,
                node_log_weights=EVIDENCE_NODE_LOG_WEIGHTS,
                is_budgeted=is_budgeted,
            )
        else:
            kernel = KalmanFilter(offsets, *inputs, is_budgeted=is_budgeted)
        super().__init__(cohort, dataset, kernel)
