"""Reports of the probability of each of several hypotheses."""

from math import sqrt

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.random_streams import derive_stream, draw_normals
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.responses.base import ResponseContext, ResponseModel
from boundedbayes.responses.choice import PERSEVERATION
from boundedbayes.responses.gaussian import ResponseInterval, condition_on_interval
from boundedbayes.responses.probability_report import REPORT_GAIN, REPORT_NOISE, draw_repeats
from boundedbayes.responses.report_noise import OUTLIER_RATE, OUTLIER_SCALE, list_noise_scales

_MIN_PROBABILITY = 1e-300  # keeps the likelihood finite where a belief has underflowed


class DistributionReport(ResponseModel[ResponseInterval]):
    """The report is softmax(`report_gain`·ln q + noise), with independent Gaussian noise.

    Each hypothesis's noise has the SD `report_noise`/√2, so the log ratio of any two has the SD
    `report_noise`, and two hypotheses give `ProbabilityReport`. `belief` is q, as (agents,
    hypotheses). The output is ``reports``, of the same shape, and `perseveration` repeats
    ``previous_reports``.
    """

    parameters = (REPORT_NOISE, REPORT_GAIN, OUTLIER_RATE, OUTLIER_SCALE)

    def compute_center(self, belief: Floats, parameters: ParameterValues) -> Floats:
        """The report without noise."""
        return _compute_softmax(self._compute_log_weights(belief, parameters))

    def sample_responses(self, belief: Floats, context: ResponseContext) -> None:
        parameters, reports = context.parameters, context.outputs["reports"]
        log_weights = self._compute_log_weights(belief, parameters)
        if (deviation := parameters.get_specified(REPORT_NOISE)) is not None:
            for index in range(belief.shape[1]):
                stream = derive_stream("distribution_noise", context.block, context.trial, index)
                log_weights[:, index] += sqrt(0.5) * deviation * draw_normals(context.keys, stream)
        reports[:] = _compute_softmax(log_weights)
        if (probability := parameters.get_specified(PERSEVERATION)) is not None:
            previous = context.outputs["previous_reports"]
            is_repeat = draw_repeats(context, probability, previous[:, 0])
            np.copyto(reports, previous, where=is_repeat[:, None])

    def compute_log_probability(
        self, belief: Floats, responses: ResponseInterval, parameters: ParameterValues
    ) -> Floats:
        """The log density of the intended report's log ratios.

        `responses` bounds the log of each reported probability, up to a constant per row. A
        hypothesis with NaN bounds is marginalized. Each row must begin with its largest report.
        """
        mean = self._compute_log_weights(np.maximum(belief, _MIN_PROBABILITY), parameters)
        residuals = ResponseInterval(responses.lower - mean, responses.upper - mean)
        variance = parameters.get_values(REPORT_NOISE) ** 2 / 2
        terms = [
            log_rate + _integrate_offset(residuals, variance * scale**2)
            for log_rate, scale in list_noise_scales(parameters)
        ]
        return np.asarray(np.logaddexp.reduce(terms))

    def _compute_log_weights(self, belief: Floats, parameters: ParameterValues) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(parameters.get_values(REPORT_GAIN)[:, None] * np.log(belief))


def _compute_softmax(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _integrate_offset(residuals: ResponseInterval, noise_variance: Floats) -> Floats:
    """The log density of `residuals` that are independent noise plus the softmax's normalizer.

    That offset has a flat prior. It is filtered over the hypotheses, from the narrowest interval to
    the widest, by moment matching, which is exact if no report is rounded or censored.
    """
    lower, upper = residuals.lower.T, residuals.upper.T
    has_reference = np.isfinite(lower[0])
    mean = np.where(has_reference, (lower[0] + upper[0]) / 2, 0.0)
    variance = noise_variance + np.where(has_reference, upper[0] - lower[0], 0.0) ** 2 / 12
    total = np.zeros(len(mean))
    for bounds in zip(lower[1:], upper[1:], strict=True):
        is_scored = has_reference & ~np.isnan(bounds[0])
        interval = ResponseInterval(*(np.where(is_scored, bound, 0.0) for bound in bounds))
        conditioned = condition_on_interval(mean, variance + noise_variance, interval)
        total += np.where(is_scored, conditioned.log_density, 0.0)
        covariance = is_scored * variance
        mean = mean + covariance * conditioned.mean_factor
        variance = np.maximum(variance - covariance**2 * conditioned.variance_factor, 0.0)
    return total
