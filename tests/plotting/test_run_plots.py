from io import BytesIO

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import boundedbayes as bb

PLOT_NAMES = ["learning_curves", "belief", "lam_by_age", "confidence", "calibration"]


def run_cohorts(*cohorts, trials=6, **scenario_keys):
    task = {"kind": "bookbag", "trials": trials}
    return bb.run({"seed": 1, "task": task, "population": list(cohorts), **scenario_keys})


def get_line_data(figure):
    """Each line's points, by its label in the legend."""
    ax = figure.axes[0]
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    return {label: line.get_xydata() for label, line in zip(labels, ax.lines, strict=False)}


@pytest.fixture(scope="module")
def result():
    return run_cohorts(
        {"cohort": "children", "size": 150, "age": 5, "lam": 1},
        {"cohort": "adults", "size": 150, "age": 30},
    )


def test_learning_curves_plot_means_by_age_and_trial(result):
    line_data = get_line_data(result.plot.learning_curves())
    means = result.trials.groupby(["age", "trial"])["correct"].mean()
    assert list(line_data) == ["5", "30"]
    for age, points in line_data.items():
        np.testing.assert_allclose(points, means[float(age)].reset_index())


def test_belief_plot_matches_tempered_posterior(result):
    line_data = get_line_data(result.plot.belief(by="cohort"))
    np.testing.assert_allclose(line_data["adults"][:, 1], line_data["adults"][:, 0])
    bayes_belief, belief = line_data["children"][
        3:-3
    ].T  # away from the ends, a bin holds one value
    np.testing.assert_allclose(
        belief, bayes_belief**0.5 / (bayes_belief**0.5 + (1 - bayes_belief) ** 0.5)
    )


def test_calibration_plots_proportion_correct_per_bin(result):
    adults = result.trials.query("age == 30")
    bins = np.minimum((adults["confidence"] + 1e-9) // 10, 9)
    expected = adults.groupby(bins)[["confidence", "correct"]].mean()
    np.testing.assert_allclose(get_line_data(result.plot.calibration())["30"], expected)


def test_lam_by_age_marks_group_medians(result):
    (medians,) = result.plot.lam_by_age().axes[0].lines
    np.testing.assert_allclose(medians.get_xydata(), [[5, 1], [30, 0]])


@pytest.mark.parametrize("name", PLOT_NAMES)
def test_plot_uses_given_axes_and_preserves_rc_params(result, name):
    rc_params = dict(matplotlib.rcParams)
    figure = Figure()
    ax = figure.add_subplot()
    assert getattr(result.plot, name)(ax=ax) is figure
    assert ax.lines
    assert dict(matplotlib.rcParams) == rc_params


def test_figure_has_png_representation(result):
    assert result.plot.confidence()._repr_png_().startswith(b"\x89PNG")


def test_legend_labels_are_literal_text():
    names = [r"$\nonsense{$", "_private"]
    figure = run_cohorts(*({"cohort": name, "size": 3} for name in names)).plot.learning_curves()
    figure.savefig(BytesIO())
    assert list(get_line_data(figure)) == names


def test_conditions_have_separate_lines():
    a, b = ({"cohort": name, "size": 4} for name in "ab")
    assert list(get_line_data(run_cohorts(a, conditions=["x", "y"]).plot.confidence())) == [
        "x",
        "y",
    ]
    both = run_cohorts(a, b, conditions=["x", "y"]).plot.confidence()
    assert list(get_line_data(both)) == ["a, x", "a, y", "b, x", "b, y"]


def test_paired_conditions_do_not_narrow_error_bands():
    def get_band_vertices(**scenario_keys):
        figure = run_cohorts({"size": 30, "lam": 1}, **scenario_keys).plot.confidence(by="cohort")
        return figure.axes[0].collections[0].get_paths()[0].vertices

    assert get_band_vertices(conditions=["a", "b", "c"]) == pytest.approx(get_band_vertices())


def test_plots_use_recorded_measure_and_report_missing_column():
    cohorts = [{"cohort": f"aged {age}", "size": 5, "age": age} for age in (4, 8)]
    result = run_cohorts(*cohorts, record=["entropy"])
    figure = result.plot.learning_curves()
    assert "Entropy" in figure.axes[0].get_ylabel()
    assert list(get_line_data(figure)) == ["4", "8"]
    with pytest.raises(bb.InputError, match=r"'confidence'.*`record`"):
        result.plot.calibration()


def test_long_run_has_bounded_point_count():
    result = run_cohorts({"cohort": "a", "size": 2}, trials=800, record=["correct"])
    (line,) = result.plot.learning_curves().axes[0].lines
    expected = result.trials.groupby((result.trials["trial"] - 1) // 2)["correct"].mean()
    pd.testing.assert_series_equal(
        pd.Series(line.get_ydata()), expected, check_names=False, check_index=False
    )


def test_agents_without_age_are_grouped_by_cohort():
    children = [{"cohort": f"aged {age}", "size": 3, "age": age} for age in (4, 8)]
    figure = run_cohorts({"cohort": "adults", "size": 3}, *children).plot.confidence()
    assert list(get_line_data(figure)) == ["4", "8", "adults (no age)"]


def test_conditions_reduce_age_bins_to_three():
    result = run_cohorts({"size": 90, "age": {"uniform": [4, 13]}}, conditions=["a", "b"])
    assert len(get_line_data(result.plot.learning_curves())) == 6
