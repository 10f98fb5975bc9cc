"""The Monte Carlo error of a simulated likelihood, by a jackknife over groups of replicates."""

from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.derivatives import standardize_information
lazy from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
lazy from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate

_OMITTED_GROUP_COUNT = 8  # the degrees of freedom of the error estimates
_DIFFERENCE_STEP = 1e-5


@runtime_checkable
class MonteCarloLikelihood(Protocol):
    """The extension of a `Likelihood` that averages over simulated replicates."""

    @property
    def replicate_group_count(self) -> int:
        """The number of equal, independent groups of replicates; 1 if nothing is random."""

    @property
    def is_composite(self) -> bool:
        """Whether it multiplies the marginal probabilities of dependent responses."""

    def omit_replicate_group(self, group: int) -> Self:
        """A copy that averages over the other groups."""


class MonteCarloError(NamedTuple):
    """Standard deviations over the seeds of the simulation."""

    log_likelihood: float
    relative_errors: dict[str, float]  # of each estimate over its standard error, by dotted key


def is_composite(likelihood: MarginalLikelihood) -> bool:
    """Whether the curvature overstates the information, so that intervals need the sandwich."""
    return any(simulated.is_composite for simulated in _list_simulated(likelihood))


def estimate_monte_carlo_error(solution: MaximumLikelihoodEstimate) -> MonteCarloError | None:
    """None if the likelihood is exact. An omitted group moves the estimates by one Newton step."""
    likelihood, optimum = solution.likelihood, solution.optimum
    if not (simulated := _list_simulated(likelihood)):
        return None
    has_gradient = bool(likelihood.transforms) and not solution.is_per_participant
    is_interior = np.zeros(len(likelihood.transforms), bool)
    if has_gradient:
        is_interior = np.isfinite(solution.intervals.standard_errors[0])
    steps = _DIFFERENCE_STEP * np.eye(len(is_interior))[is_interior]
    points = optimum.coordinates[:, None] + np.vstack([np.zeros(len(is_interior)), steps])

    def compute_totals(candidate: MarginalLikelihood) -> Floats:
        return np.asarray(candidate.compute_log_likelihood(points)[likelihood.has_data].sum(axis=0))

    reduced = [compute_totals(_omit_group(likelihood, g)) for g in range(_OMITTED_GROUP_COUNT)]
    changes = (reduced - compute_totals(likelihood)) * (
        simulated[0].replicate_group_count - 1
    ) ** 0.5
    relative_errors = {}
    if is_interior.any():
        standardized, scales = standardize_information(optimum.information, is_interior[None])
        scales, block = scales[0, is_interior], np.ix_(is_interior, is_interior)
        gradients = (changes[:, 1:] - changes[:, :1]) / _DIFFERENCE_STEP
        shifts = (gradients / scales) @ np.linalg.pinv(standardized[0][block]) / scales
        ratios = (
            np.sqrt((shifts**2).mean(axis=0)) / solution.intervals.standard_errors[0, is_interior]
        )
        keys = np.array(list(likelihood.transforms))[is_interior]
        relative_errors = dict(zip(keys.tolist(), ratios.tolist(), strict=True))
    return MonteCarloError(float(np.sqrt((changes[:, 0] ** 2).mean())), relative_errors)


def list_simulation_notes(solution: MaximumLikelihoodEstimate) -> list[str]:
    """For a simulated likelihood: its Monte Carlo error, and what it conditions on."""
    if (error := estimate_monte_carlo_error(solution)) is None:
        return []
    note = f"The likelihood is simulated. Its Monte Carlo error is {error.log_likelihood:.1f}"
    if error.relative_errors:
        largest = max(error.relative_errors.values())
        note += f" in the log-likelihood, and at most {largest:.2f} standard errors in an estimate"
    notes = [f"{note}."]
    if is_composite(solution.likelihood):
        consequence = "intervals are clustered, and AIC and BIC are only a guide"
        if solution.is_per_participant:
            consequence = "each participant's own interval may be too narrow"
        notes.append(
            "It does not condition a latent state, such as the particles, on earlier responses, "
            f"so it is a composite likelihood: {consequence}."
        )
    return notes


def _list_simulated(likelihood: MarginalLikelihood) -> list[MonteCarloLikelihood]:
    return [
        stratum.likelihood
        for stratum in likelihood.strata
        if isinstance(stratum.likelihood, MonteCarloLikelihood)
        and stratum.likelihood.replicate_group_count > 1
    ]


def _omit_group(likelihood: MarginalLikelihood, group: int) -> MarginalLikelihood:
    return likelihood._replace_likelihoods(
        [
            stratum.likelihood.omit_replicate_group(group)
            if isinstance(stratum.likelihood, MonteCarloLikelihood)
            else stratum.likelihood
            for stratum in likelihood.strata
        ]
    )
