"""Which free parameters concept responses can fit, whichever likelihood is used."""

from collections.abc import Collection, Sequence

from boundedbayes._core.errors import InputError
from boundedbayes.learners.cohort import Cohort
from boundedbayes.rules import FORGETTING


def create_task_parameter_error(key: str, cohort: Cohort) -> InputError:
    return InputError(
        f"`{key}` can be free only under `response: sample` and `inference: enumerate`, with no "
        f"`temperature`, `perseveration` or fitted confidence, and cohort {cohort.cohort!r} is not "
        "such a learner. Give it a value, perhaps from a fit of that simpler learner."
    )


def validate_trial_count(
    free_names: Collection[str], update_names: Sequence[str], max_trial_count: int
) -> None:
    """`max_trial_count` is the largest number of labeled trials that precede a response."""
    min_trial_counts = dict.fromkeys(update_names, 1) | {FORGETTING.name: 2}
    for name, min_trial_count in min_trial_counts.items():
        if name in free_names and max_trial_count < min_trial_count:
            raise InputError(
                f"`{name}` cannot be identified: no response comes after {min_trial_count} or more "
                "trials of labels. Give it a value, or use longer blocks."
            )
