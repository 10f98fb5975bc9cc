"""`Contrast`, the result of `Fit.test_contrast`."""

from dataclasses import dataclass
from math import isclose, isnan

import pandas as pd

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.formatting import DisplayBlock, format_blocks, format_blocks_html
from boundedbayes.fitting.contrasts.expression import Expression, parse_expression
from boundedbayes.fitting.contrasts.terms import TermResolver
from boundedbayes.fitting.contrasts.uncertainty import Uncertainty
from boundedbayes.scenario import Scenario

STATISTIC_NAMES = ("estimate", "se", "low", "high", "p")


@dataclass(frozen=True, repr=False)
class Contrast:
    """The estimate and test of an expression. ``contrast["p"]`` is ``contrast.p``.

    Attributes
    ----------
    estimate, se, low, high : float
        The estimate, its standard error and its 95% interval.
    p : float
        The two-sided p-value for `null_value`, or NaN if the expression cannot take that value.
    null_value : float
        1 for an ``exp`` or a ratio such as ``a.lam / b.lam``, and otherwise 0.
    text, method : str
        The expression, and the test that gave `p`.
    notes : tuple of str
        The ages and covariates at which curves were evaluated.
    """

    estimate: float
    se: float
    low: float
    high: float
    p: float
    method: str
    null_value: float
    text: str
    notes: tuple[str, ...]

    def keys(self) -> tuple[str, ...]:
        """The names of the statistics, so that ``dict(contrast)`` has them."""
        return STATISTIC_NAMES

    def __getitem__(self, name: str) -> float:
        if name not in STATISTIC_NAMES:
            raise KeyError(f"A contrast has no {name!r}. {suggest_name(name, STATISTIC_NAMES)}")
        return float(getattr(self, name))

    def __repr__(self) -> str:
        return format_blocks(self._list_display_blocks())

    def _repr_html_(self) -> str:
        return format_blocks_html(self._list_display_blocks())

    def _list_display_blocks(self) -> list[DisplayBlock]:
        table = pd.DataFrame([dict(self)], pd.Index([self.text], name="contrast"))
        test = f"p is for a value of {self.null_value:g}: {self.method}."
        if isnan(self.p):
            test = f"The contrast cannot be {self.null_value:g}, so there is no p."
        return [
            table.rename(columns={"low": "95% low", "high": "95% high"}),
            "\n".join([test, *self.notes]),
        ]


def estimate_contrast(
    text: str, scenario: Scenario, estimates: pd.DataFrame, uncertainty: Uncertainty | None
) -> Contrast:
    """The contrast `text` of a fit with these attributes."""
    if not isinstance(text, str):
        raise InputError(f"A contrast is text, such as 'a.lam - b.lam', not {text!r:.60}.")
    if uncertainty is None:
        raise InputError(
            "This fit was stored by a version that did not keep the covariance of its estimates, "
            "which a contrast needs. Run the fit again."
        )
    reference = uncertainty.description.reference
    expression = parse_expression(text, TermResolver(scenario, reference))
    rows = estimates.set_index("key")
    _validate_terms(expression, rows, uncertainty.table)
    statistics = uncertainty.compute_statistics(expression)
    if isnan(statistics.estimate):
        raise InputError(
            f"The contrast {text!r} is undefined at these estimates: it divides 0 by 0, or takes "
            "the logarithm of a negative number."
        )
    if isclose(statistics.low, statistics.high, abs_tol=1e-12) and not _has_ties(uncertainty):
        raise InputError(
            f"The contrast {text!r} is {statistics.estimate:.3g} for any estimates, so it has no "
            "test. Check that its parameters are free, and that their values can differ."
        )
    (term, *_), is_single_term = expression.terms, not expression.operands
    if is_single_term and term.source_key in rows.index and term.keys == (term.source_key,):
        row = {name: float(rows[name][term.source_key]) for name in STATISTIC_NAMES}
        if not isnan(row["p"]):  # a coefficient at its bound has a test from the exact profile
            statistics = statistics._replace(**row, method=statistics.method)
    notes = tuple(dict.fromkeys(term.note for term in expression.terms if term.note))
    return Contrast(*statistics, expression.null_value, text.strip(), notes)


def _has_ties(uncertainty: Uncertainty) -> bool:
    """Whether an interval can have no width: most participants' estimates may be at a bound."""
    return uncertainty.description.model.kind == "participants"


def _validate_terms(expression: Expression, rows: pd.DataFrame, table: pd.DataFrame) -> None:
    if not expression.keys:
        raise InputError(
            "The contrast depends on no free parameter, so it has no test. Write `free` in place "
            "of a value, and fit again."
        )
    for term in expression.terms:
        # A curve that is 0 at every age has a value, although its slope has no estimate.
        is_missing = term.source_key in term.keys and isnan(
            rows["estimate"].get(term.source_key, float("nan"))
        )
        if is_missing or any(key not in table for key in term.keys):
            raise InputError(
                f"The fit has no estimate with an interval for {term.name!r}, so the contrast has "
                "none. See the fit's warnings."
            )
