"""Which parameters probability reports can identify, whichever likelihood scores them."""

from collections.abc import Collection

from boundedbayes._core.errors import InputError
from boundedbayes._kernels.fitting.kalman_filter import InitialStateSource
from boundedbayes.config.distributions import Free
from boundedbayes.data import Dataset, Reports
from boundedbayes.data.sequence_preprocessing import get_filter_input
from boundedbayes.inference.finite.base import UPDATE_NOISE
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.choice import PERSEVERATION
from boundedbayes.responses.probability_report import (
    PERSEVERATION_DECAY,
    REPORT_GAIN,
    REPORT_NOISE,
    ProbabilityReport,
)
from boundedbayes.responses.report_noise import EVIDENCE_NOISE, OUTLIER_RATE, OUTLIER_SCALE
from boundedbayes.rules.bound_rule import list_exponent_parameters
from boundedbayes.scenario import Scenario

NOISE_PARAMETERS = (UPDATE_NOISE.name, REPORT_NOISE.name)
REPORT_PARAMETERS = frozenset(
    (UPDATE_NOISE.name, PERSEVERATION.name, *ProbabilityReport.list_parameter_names())
)
_PREREQUISITES = {
    OUTLIER_SCALE.name: OUTLIER_RATE.name,
    PERSEVERATION_DECAY.name: PERSEVERATION.name,
}


def has_mixture_parameters(specified_names: Collection[str]) -> bool:
    """Whether a learner's belief, given its reports, is a mixture of normal distributions."""
    return any(s.name in specified_names for s in (PERSEVERATION, OUTLIER_RATE, EVIDENCE_NOISE))


def create_noise_overrides(
    scenario: Scenario, reports: Dataset
) -> tuple[dict[str, Free], list[str]]:
    """Overrides that free the noise of each cohort that specifies none, and a note about them."""
    overrides: dict[str, Free] = {}
    noise_names = NOISE_PARAMETERS if isinstance(reports, Reports) else (REPORT_NOISE.name,)
    for index, cohort in enumerate(scenario.population):
        if all(_has_noise(arm.cohorts[index]) for arm in scenario.list_arms()):
            continue
        unspecified = [name for name in noise_names if name not in cohort.specified_parameters]
        if not unspecified:
            subject = "both kinds of noise" if len(noise_names) > 1 else "its noise"
            raise InputError(
                f"Cohort {cohort.cohort!r} has {subject} at 0, so any report that differs from its "
                f"prediction is impossible. Make `{'` or `'.join(noise_names)}` free."
            )
        if len(unspecified) > 1 and not _can_separate_noise_sources(reports):
            unspecified = unspecified[:1]
        overrides |= {f"population.{index}.{name}": Free() for name in unspecified}
    names = " and ".join(dict.fromkeys(key.split(".")[-1] for key in overrides))
    note = f"The scenario states no noise, so the fit estimates {names} from the residuals."
    return overrides, [note] if overrides else []


def validate_report_parameters(
    cohort: Cohort, reports: Dataset, free_names: Collection[str], *, has_nonuniform_priors: bool
) -> None:
    """Raise InputError if `reports` cannot identify one of `free_names`, or a combination."""
    if set(NOISE_PARAMETERS) <= set(free_names) and not _can_separate_noise_sources(reports):
        raise InputError(
            "`update_noise` and `report_noise` cannot both be free here: with one report per "
            "block, they have the same effect. Omit one."
        )
    for name, prerequisite in _PREREQUISITES.items():
        if name in free_names and cohort.specified_parameters.get(prerequisite, 0.0) == 0.0:
            raise InputError(
                f"`{name}` has no effect while `{prerequisite}` is 0, so it cannot be fitted. Make "
                f"`{prerequisite}` free too, or give it a positive value."
            )
    if REPORT_GAIN.name in free_names and not has_nonuniform_priors:
        alpha_names, _ = list_exponent_parameters(cohort.update_rule)
        for name in set(alpha_names).intersection(free_names):
            prior = "50:50" if isinstance(reports, Reports) else "a uniform one"
            raise InputError(
                f"`{name}` and `report_gain` cannot both be free here: no block starts from a "
                f"stated prior other than {prior}, so the reports identify only the product of α "
                "and the gain. Fix one of them, or collect blocks with unequal priors."
            )


def _has_noise(cohort: Cohort) -> bool:
    return any(cohort.specified_parameters.get(name, 0.0) != 0.0 for name in NOISE_PARAMETERS)


def _can_separate_noise_sources(dataset: Dataset) -> bool:
    """After a single update, `update_noise` and `report_noise` have the same effect."""
    state_sources = get_filter_input(dataset, "state_source")
    return bool((state_sources[dataset.usable] == InitialStateSource.PREVIOUS_ROW).any())
