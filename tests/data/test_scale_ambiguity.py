"""Points that lie on a finer scale, participants on different scales, and ambiguous delimiters."""

import re

import numpy as np
import pytest

import boundedbayes as bb
from boundedbayes.data import read_reports, read_table
from support.saved_studies import fit_lam, round_to_points, simulate_reports


@pytest.fixture(scope="module")
def study():
    return simulate_reports(size=40, lam=1, report_noise=0.5)


def parse_advised_scale(error):
    numbers = re.search(r"as in --scale ([-\d:]+)", str(error.value))[1]
    return tuple(map(int, numbers.split(":")))


@pytest.mark.parametrize(
    ("encode", "point_count"),
    [
        (lambda p: round_to_points(p, 9).round(1), 9),
        (lambda p: round_to_points(p, 3).clip(0.01, 0.99), 3),
        (lambda p: round_to_points(p, 5).clip(0.01, 0.99), 5),
        (lambda p: round_to_points(p, 7).round(2).clip(0.02, 0.98), 7),
        (lambda p: 0.1 + 0.2 * np.floor(5 * p), 5),
        (lambda p: 0.1 + 0.8 * round_to_points((p - 0.1).clip(0, 0.8) / 0.8, 3), 3),
    ],
)
def test_points_on_a_finer_scale_recover_lam(study, encode, point_count):
    table = study.assign(report=encode(study["report"]).mask(study.index == 7, 0.63))
    assert read_reports(table).scales["report"].point_count == point_count
    estimate = fit_lam(table)
    assert estimate["se"] < 0.15
    assert estimate["estimate"] == pytest.approx(1, abs=3 * estimate["se"])


@pytest.mark.parametrize(
    ("encode", "participant_count", "cause"),
    [
        (lambda p: 1 + 6 * p, 1, "ends near"),
        (lambda p: 10 * p, 20, "ends near"),
        (lambda p: 50 * p, 20, "ends near"),
        (lambda p: 100 * round_to_points(p, 3), 20, "3-point"),
        (lambda p: 100 * round_to_points(p, 5), 8, "5-point"),
    ],
)
def test_participants_on_another_scale_are_refused(study, encode, participant_count, cause):
    is_other = study["agent"] < participant_count
    reports = encode(study["report"]).where(is_other, 100 * study["report"]).round()
    table = study.assign(report=reports, prior=100 * study["prior"])
    with pytest.raises(bb.InputError, match=rf"row \d+: .*participant \d+ .*{cause}") as error:
        read_reports(table)
    assert read_reports(table, scale=parse_advised_scale(error)).usable.all()


def test_clipped_ends_give_the_regression_of_unclipped_ends(study):
    table = study.assign(report=round_to_points(study["report"], 5))
    clipped = table.assign(report=table["report"].clip(0.01, 0.99))
    assert bb.regress(clipped).alpha == bb.regress(table).alpha
    assert "ends that had been clipped" in repr(read_reports(clipped))


def test_shorter_rating_scale_is_refused_with_stated_ends(study):
    step_counts = np.where(study["agent"] < 20, 4, 6)
    table = study.assign(report=1 + (step_counts * study["report"]).round())
    with pytest.raises(bb.InputError, match="ends near"):
        read_reports(table, scale=(1, 7))


@pytest.mark.parametrize("point_count", [3, 5, 7, 11, 21, 101])
def test_heterogeneous_participants_share_a_scale(point_count):
    table = simulate_reports(size=100, lam={"uniform": [0, 8]}, update_noise=0.4)
    data = read_reports(table.assign(report=round_to_points(table["report"], point_count)))
    assert data.scales["report"].point_count == point_count


def test_advised_ends_include_a_rating_of_zero(study):
    table = study.assign(report=(30 * study["report"]).round())
    with pytest.raises(bb.InputError, match="ambiguous") as error:
        read_reports(table)
    assert read_reports(table, scale=parse_advised_scale(error)).scales["report"].minimum == 0


def test_list_as_scale_is_refused(study):
    with pytest.raises(bb.InputError, match="tuple"):
        read_reports(study, scale=[0, 1])


@pytest.mark.parametrize(
    ("delimiter", "cell"), [(",", "a; b; c"), ("|", "a; b; c"), (";", "a, b, c"), ("\t", "a, b, c")]
)
@pytest.mark.parametrize("title", ["", "Beads study\n", "Beads study, by age\n\n"])
def test_delimiters_in_unquoted_cells_do_not_split_them(tmp_path, title, delimiter, cell):
    rows = [("age", "notes"), *((str(age), cell) for age in range(20))]
    path = tmp_path / "people.csv"
    path.write_text(title + "\n".join(map(delimiter.join, rows)))
    table = read_table(path, expect=["age"])
    assert table.parse_numbers("age").tolist() == list(range(20))
    assert set(table.frame["notes"]) == {cell}
