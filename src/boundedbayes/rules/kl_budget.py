"""The constrained form of Zhu et al.'s (2023) rule: each update has a budget of information."""

from collections.abc import Mapping

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.config.base import ScenarioValidationError
from boundedbayes.config.parameter_spec import ParameterSpec, SoftLogCoordinate, ValueRange
from boundedbayes.rules.base import Exponents, UpdateRule

BUDGET = ParameterSpec(
    "budget",
    lower=0,
    description="The most that one trial may move the belief, in nats of KL. "
    "α is solved on each trial.",
    typical_range=ValueRange(0.05, 0.5, is_geometric=True),
    reference_column="kl",  # so that the budget binds, whatever the task
    starting_values=(0.01, *np.geomspace(1e-4, 3, 15).tolist()),
    search_coordinate=SoftLogCoordinate(power=0.5, knee=0.1),
)


class KLBudget(UpdateRule):
    """α is the largest value up to 1 with KL(new belief ‖ previous belief) ≤ `budget`."""

    kind = "budget"
    parameters = (BUDGET,)
    max_alpha = 1.0
    is_smooth = False  # each update's α stops rising with the budget when it reaches 1

    def compute_exponents(self, parameters: Mapping[str, Floats]) -> Exponents:
        return Exponents(kl_budget=parameters["budget"])

    def validate_extremes(
        self, name: str, extremes: tuple[float, float], max_update_kl: float
    ) -> None:
        if (largest := extremes[1]) > max_update_kl:
            raise ScenarioValidationError(
                f"With this number of particles the KL of an update cannot exceed "
                f"{max_update_kl:.3g}, so a budget of {largest:g} never binds. Lower it, or add "
                "particles."
            )
