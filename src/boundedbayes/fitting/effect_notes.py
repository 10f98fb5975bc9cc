"""Notes on a fit's random effects and curves: what was added, and what was tested."""

from boundedbayes.fitting.age_curves import tabulate_age_tests
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.summary_tables import format_parameter_label


def list_effect_notes(solution: MaximumLikelihoodEstimate) -> list[str]:
    likelihood, notes = solution.likelihood, []
    spread_keys = {key for predictor in likelihood.predictors for key in predictor.spread_keys}
    if added_keys := [key for key in likelihood.added_keys if key in spread_keys]:
        labels = (f"`{format_parameter_label(likelihood.scenario, key)}`" for key in added_keys)
        notes.append(
            "A within-person effect may differ between people, so the fit adds "
            f"{', '.join(labels)}. State an SD to hold it fixed."
        )
    if (error := solution.integration_error) is not None:
        notes.append(
            f"The {len(likelihood.random_effects)} random effects are integrated by quasi-random "
            f"sampling, which gives the log-likelihood a standard error of {error:.2g}."
        )
    if (
        likelihood.transforms
        and not solution.is_per_participant
        and solution.optimum.has_converged.all()
    ):
        tests = tabulate_age_tests(solution).dropna()
        notes += [
            f"Any change in {label} with age: F = {test['f']:.3g} on {test['df']:g} degrees of "
            f"freedom, p = {test['p']:.2g}."
            for label, test in tests[tests["df"] > 1].iterrows()
        ]
    return notes
