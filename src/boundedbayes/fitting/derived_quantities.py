"""The weight of evidence that the responses identify, where α multiplies an assumed constant."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Floats
from boundedbayes.config.distributions import Parameter
from boundedbayes.learners.cohort import Cohort
from boundedbayes.rules.bound_rule import list_exponent_parameters, probe_tempering
from boundedbayes.scenario import Scenario
from boundedbayes.scenario.design import Arm
from boundedbayes.tasks.base import EvidenceScale

_STATISTICS = ["estimate", "low", "high"]
_LEVEL_SUFFIX = r"(?P<suffix>|\.value|\.by_age\..*|\.log_linear\.intercept|\.lognormal\.0)"


def tabulate_derived_quantities(scenario: Scenario, estimates: pd.DataFrame) -> pd.DataFrame:
    """α times the task's `EvidenceScale`, for each estimate that sets α or that scale.

    `scenario` has the estimates filled in. Each weight is monotonic in one estimate, so its 95%
    interval is the image of that estimate's. ``derived_from`` is the estimate's label.
    """
    rows: dict[tuple[str, bytes], dict[str, object]] = {}  # equal arms give one row
    for arm in scenario.list_arms():
        if (scale := arm.task.get_evidence_scale()) is None:
            continue
        for label, source, weights in _iterate_weights(arm, scale, estimates):
            is_repeated = any(row["parameter"] == label for row in rows.values())
            row = {"parameter": f"{arm.condition}.{label}" if is_repeated else label}
            statistics = dict(zip(_STATISTICS, [weights[0], *np.sort(weights[1:])], strict=True))
            rows.setdefault((label, weights.tobytes()), row | statistics | {"derived_from": source})
    columns = ["parameter", *_STATISTICS, "derived_from"]
    return pd.DataFrame(rows.values(), columns=columns).set_index("parameter")


def describe_derived_quantities(scenario: Scenario, derived: pd.DataFrame) -> list[str]:
    """A note that says what `derived` holds, and which estimates depend on an assumed value."""
    scale = scenario.task.get_evidence_scale()
    if scale is None or derived.empty:
        return []
    note = f"The responses identify {scale.name} = {scale.formula}"
    sources = ", ".join(dict.fromkeys(derived["derived_from"]))
    if f"task.{scale.key}" in scenario.free:
        return [f"{note}. The estimate of `{scale.key}` is conditional on α."]
    return [
        f"{note}. The estimate of {sources}, like any trend or spread in it, is conditional on "
        f"`{scale.key}: {scale.value:g}`: another value changes it, but not {scale.name}."
    ]


def _iterate_weights(
    arm: Arm, scale: EvidenceScale, estimates: pd.DataFrame
) -> Iterator[tuple[str, str, Floats]]:
    """The label of each weight, that of its source, and its estimate and interval limits."""
    sections = rf"(conditions\.{re.escape(arm.condition or '')}|.*blocks\.\d+)"
    for index, cohort in enumerate(arm.cohorts):
        owners = rf"(population\.{index}|{sections}\.set)"
        alpha_names, _ = list_exponent_parameters(cohort.update_rule)
        for source, row in estimates.iterrows():
            values = row[_STATISTICS].to_numpy(float)
            if (
                row["key"] == f"task.{scale.key}"
                and (alpha := _compute_alpha(cohort, {})) is not None
            ):
                prefix = f"{cohort.cohort}." if len(arm.cohorts) > 1 else ""
                yield prefix + scale.name, str(source), alpha * scale.compute_factor(values)
            for name in alpha_names:
                pattern = rf"{owners}\.(rule\.)?{re.escape(name)}{_LEVEL_SUFFIX}"
                if not (match := re.fullmatch(pattern, row["key"])):
                    continue
                if match["suffix"].startswith(".log"):
                    values = cohort.parameter_specs[name].invert_link(values)
                if (alpha := _compute_alpha(cohort, {name: values})) is not None:
                    label = re.sub(
                        rf"(^|(?<=\.)){re.escape(name)}(\.intercept$|\.lognormal\.0$|(?=\.|$))",
                        scale.name,
                        str(source),
                    )
                    yield label, str(source), alpha * scale.compute_factor(scale.value)


def _compute_alpha(cohort: Cohort, values: dict[str, Floats]) -> Floats | None:
    """α at an estimate and its limits, or None under a budget or if other parameters vary."""
    rule, arguments = cohort.update_rule, dict(values)
    for name in set(rule.list_parameter_names()).intersection(cohort.specified_parameters) - {
        *values
    }:
        if (value := Parameter.from_quantity(cohort.specified_parameters[name]).value) is None:
            return None
        arguments[name] = np.full(len(_STATISTICS), value)
    is_known = np.isfinite(sum(arguments.values(), np.zeros(len(_STATISTICS))))
    if not is_known[0]:
        return None
    known = {
        name: np.where(is_known, array, array[0]).tolist() for name, array in arguments.items()
    }
    tempering = probe_tempering(rule, known)
    return None if tempering.is_budgeted else np.where(is_known, tempering.alpha_or_budget, np.nan)
