import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from boundedbayes import InputError
from boundedbayes.data import Choices, Reports, read_bookbag, read_choices, read_reports

STUDY_CSV = """participant,block,trial,llr,report,Age,School
6,1,1,inf,100,9,b
006,1,0,,50,7,a
006,1,2,0.5,,,a
006,1,1,0.5,60,,a
006,1,3,-0.5,65,,a
006,1,4,0.5,70,,a
006,1,6,0.5,80,,a
6,1,0,,40,9,b
Collected in May,,,,,,
"""


@pytest.fixture
def write_csv(tmp_path):
    def write_text_file(text):
        (tmp_path / "data.csv").write_text(text)
        return tmp_path / "data.csv"

    return write_text_file


def build_block(**columns):
    frame = pd.DataFrame(columns)
    return pd.DataFrame({"participant": "a", "trial": frame.index + 1, "llr": 1.0, **columns})


def test_prior_defaults_to_previous_report(write_csv):
    data = read_reports(write_csv(STUDY_CSV))
    frame = data.frame
    assert list(frame["participant"]) == ["006"] * 6 + ["6"] * 2
    assert_allclose(frame["prior"], [nan, 0.5, 0.6, nan, 0.65, nan, nan, 0.4])
    assert_array_equal(frame["llr"], [0, 0.5, 0.5, -0.5, 0.5, 0.5, 0, inf])
    assert list(frame["trial"][frame["gap"]]) == [6]
    assert list(frame["age"]) == [7] * 6 + [9] * 2
    assert list(data.get_column("SCHOOL")) == ["a"] * 6 + ["b"] * 2
    assert list(data.sequence_offsets) == [0, 6, 8]
    assert list(np.flatnonzero(data.usable)) == [1, 4, 7]
    assert str(data.usage) == (
        "Used 3 of 9 rows. Not used: 1 outside any trial; 2 before any evidence (trial 0); "
        "1 with no report; 2 with no report on the trial before."
    )


def test_prior_may_be_specified_on_first_trial_only():
    data = read_reports(
        build_block(prior=[0.5, nan, nan], report=[0.6, 0.7, 0.8], keys=[["a"]] * 3)
    )
    assert list(data.frame["prior"]) == [0.5, 0.6, 0.7]


def test_prior_resets_in_each_wave():
    data = read_reports(build_block(wave=[1, 1, 2, 2], trial=[1, 2, 1, 2], report=[0.6, 0.7] * 2))
    assert_array_equal(data.frame["prior"], [nan, 0.6, nan, 0.6])
    assert data.participant_count == 1


def test_duplicate_trial_error_names_both_lines(write_csv):
    message = r"line 11: participant 006, block 1, trial 3 is a duplicate of .*line 6"
    with pytest.raises(InputError, match=message):
        read_reports(write_csv(STUDY_CSV + "006,1,3,-0.5,66,,a\n"))


def test_report_without_participant_is_rejected(write_csv):
    with pytest.raises(InputError, match="line 11: participant is empty"):
        read_reports(write_csv(STUDY_CSV + ",1,3,-0.5,66,,a\n"))


@pytest.mark.parametrize(
    ("reports", "scale"),
    [
        ([0.75, 0.01, 1], None),
        ([75, 1, 100], None),
        (["75%", "1 %", "100%"], None),
        (["75", "1%", "100"], None),
        (["0,75", "0,01", "1"], None),
        ([7.5, 0.1, 10], 10),
    ],
)
def test_reports_are_rescaled_to_unit_interval(reports, scale):
    data = read_reports(build_block(report=reports), scale=scale)
    assert_allclose(data.frame["report"], [0.75, 0.01, 1])


@pytest.mark.parametrize(
    "columns",
    [
        {"report": [0.2, 0.7, 55]},
        {"report": [1, 4, 7]},
        {"report": [0, 1, 1]},
        {"report": ["75%", "0.5"]},
        {"report": [60, 70, 0.6], "participant": ["a", "a", "b"]},
        {"report": [60, 70], "prior": [0.5, 0.6]},
    ],
)
def test_ambiguous_scale_is_rejected_unless_specified(columns):
    with pytest.raises(InputError, match=r"row \d: .*ambiguous.*--scale"):
        read_reports(build_block(**columns))
    assert read_reports(build_block(**columns), scale=100).frame["report"].max() < 1


def test_scale_can_be_specified_per_column():
    data = read_reports(build_block(report=[60], prior=[0.5]), scale={"prior": 1})
    assert data.frame.loc[0, ["report", "prior"]].tolist() == [0.6, 0.5]


@pytest.mark.parametrize("code", [-99, 999])
def test_missing_value_code_is_rejected(code):
    with pytest.raises(InputError, match=f"row 2: report is '{code}'"):
        read_reports(build_block(report=[60, code]))


def test_log_odds_are_used_unless_reports_are_remapped():
    frame = build_block(
        report=[1.0, nan], prior=[1.0, nan], belief=0.5, report_log_odds=50.0, prior_log_odds=49.0
    )
    data = read_reports(frame)
    assert data.has_exact_log_odds
    assert_array_equal(data.frame["report_log_odds"], [50, nan])
    remapped = read_reports(frame, columns={"report": "belief"})
    assert not remapped.has_exact_log_odds
    assert list(remapped.frame["report_log_odds"]) == [0, 0]


def test_misspelled_mapping_is_rejected():
    with pytest.raises(InputError, match="Did you mean 'report'"):
        read_reports(build_block(report=[0.5], p=[0.6]), columns={"reprot": "p"})
    assert read_reports(build_block(report=[0.5], p=3), columns={"ses": "P"}).frame["ses"][0] == 3


@pytest.mark.parametrize(("first", "second"), [(1, 0), (0, 1), ("Left", "right"), ("yes", "no")])
def test_choice_coding_is_inferred_from_evidence(first, second):
    frame = build_block(block=range(20), trial=1, llr=[1, -1] * 10, response=[first, second] * 10)
    assert list(read_choices(frame).frame["response"]) == [1, 0] * 10
    assert list(read_choices(frame, first=second).frame["response"]) == [0, 1] * 10


def test_small_sample_requires_explicit_coding():
    with pytest.raises(InputError, match="not clear which response"):
        read_choices(build_block(response=[0, 1, 1]))
    data = read_choices(build_block(response=["b", None, "A"]), bags=["A", "B"])
    assert_array_equal(data.frame["response"], [0, nan, 1])
    assert data.usage.unused == {"with no response": 1}


def test_choices_after_unknown_evidence_are_excluded():
    frame = build_block(block=[1, 1, 1, 2, 2, 3], trial=[1, 2, 4, 5, 6, 2], response=1)
    assert list(read_choices(frame, first=1).usable) == [True, True, False, True, True, False]


def test_third_response_option_is_rejected():
    with pytest.raises(InputError, match="row 5: response is 'C'"):
        read_choices(build_block(response=list("ABABC")), bags=["A", "B"])


def test_reports_take_precedence_over_choices():
    frame = build_block(report=[0.6], response=["A"])
    assert isinstance(read_bookbag(frame), Reports)
    assert isinstance(read_bookbag(frame.drop(columns="report"), first="A"), Choices)
    assert isinstance(read_bookbag(frame, columns={"response": "response"}, first="A"), Choices)
