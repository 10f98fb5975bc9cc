"""Resolve a scenario's dotted key to the learner parameter that it specifies."""

import re
from typing import Any, NamedTuple

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.learners.cohort import Cohort
from boundedbayes.scenario import Scenario

_KEY_PATTERN = re.compile(
    r"(?:population\.(?P<cohort_index>\d+)|(?P<section>.+?)\.set)\."
    r"(?:(?:rule|response|inference)\.)?(?P<name>(?:rater\.)?[^.]+)\.?(?P<suffix>.*)"
)
_LOG_SCALE = ParameterSpec("lognormal", lower=0, link="log")  # under any link


class ParameterKey(NamedTuple):
    """The parts of a key such as ``population.0.rule.rate.log_linear.slope``."""

    spec: ParameterSpec
    cohort: Cohort | None  # None in the `set` of a condition, a block or an event
    suffix: str  # after the parameter's name, such as "log_linear.slope"

    @property
    def is_natural_scale(self) -> bool:
        """Whether the key holds a value of the parameter itself."""
        return self.suffix in ("", "value") or self.suffix.startswith(("by_age.", "spline."))

    @property
    def is_link_scale(self) -> bool:
        """Whether the key holds a value of the parameter on the scale of its link."""
        return self.suffix in ("log_linear.intercept", "lognormal.0")

    @property
    def is_spread(self) -> bool:
        return self.suffix in ("spread", "lognormal.1") or self.suffix.startswith(
            ("deviations.", "log_linear.spreads.")
        )

    @property
    def is_coefficient(self) -> bool:
        return self.suffix.startswith(("log_linear.slope", "log_linear.covariates."))

    def apply_link(self, values: Any) -> Floats:
        """From the parameter's `values` to the scale of a key that `is_link_scale`."""
        return (_LOG_SCALE if self.suffix == "lognormal.0" else self.spec).apply_link(values)


def parse_parameter_key(scenario: Scenario, key: str) -> ParameterKey | None:
    """The parts of `key`, or None if it specifies no learner parameter, as ``task.noise``."""
    if not (match := _KEY_PATTERN.fullmatch(key)):
        return None
    owner = None
    if match["cohort_index"]:
        owner = scenario.population[int(match["cohort_index"])]
        cohorts = [owner]
    else:
        # The rules of two conditions may declare different parameters with one name.
        arms = scenario.list_arms()
        matching_arms = [arm for arm in arms if match["section"] == f"conditions.{arm.condition}"]
        cohorts = [cohort for arm in matching_arms or arms for cohort in arm.cohorts]
    for cohort in cohorts:
        if spec := cohort.parameter_specs.get(match["name"].replace(".", "_")):
            return ParameterKey(spec, owner, match["suffix"])
    return None
