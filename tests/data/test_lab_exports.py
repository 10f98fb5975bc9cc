"""Row filters, wide tables and the cells that experiment software writes."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from boundedbayes import InputError
from boundedbayes.data import read_reports, read_table

SCREENS_CSV = """trial_type,trial_index,llr,correct,response
instructions,0,,,null
keyboard,1,0.4,,f
slider,2,0.4,1,60
keyboard,3,,,null
slider,4,-0.4,0,45
keyboard,5,,,null
slider,6,0.4,1.0,x
"""
WIDE_CSV = """code,age,urns.1.guess,urns.1.rt,urns.2.guess,urns.2.rt,urns.10.guess,llr_1,llr_2
a,4,60,1,70,1,80,0.1,0.2

b,5,40,1,x,1,,0.3,0.4
"""
WIDE_COLUMNS = {"participant": "code", "report": "urns.{trial}.guess", "llr": "LLR {trial}"}


def write_file(tmp_path, text, name="data.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize(
    ("where", "expected_indices"),
    [
        ({"trial_type": "slider"}, [2, 4, 6]),
        ({"Trial Type": ["SLIDER", "instructions"]}, [0, 2, 4, 6]),
        ({"correct": 1}, [2, 6]),
        ({"response": "*"}, [1, 2, 4, 6]),
        ({"trial_type": "keyboard", "llr": "*"}, [1]),
    ],
)
def test_filter_selects_and_counts_rows(tmp_path, where, expected_indices):
    table = read_table(write_file(tmp_path, SCREENS_CSV), where=where)
    assert list(table.parse_integers("trial_index")) == expected_indices
    assert table.filtered_row_count == 7 - len(expected_indices)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"trial_type": "slider"}, "line 8: response is 'x'"),
        ({"trial_type": ["slider", "slidr"]}, "are 'instructions', 'keyboard', 'slider'"),
        ({"trial_typo": "slider"}, "Did you mean 'trial_type'"),
        ({"trial_type": "keyboard", "correct": 1}, "all of 'trial_type', 'correct'"),
    ],
)
def test_filter_error_names_cause(tmp_path, where, message):
    with pytest.raises(InputError, match=message):
        read_table(write_file(tmp_path, SCREENS_CSV), where=where).parse_numbers("response")


@pytest.mark.parametrize(
    ("where", "expected_trials"), [({"trial_type": "slider"}, [1, 2, 3]), ({"correct": 1}, [1, 3])]
)
def test_jspsych_numbering_has_gaps_only_for_filtered_trials(tmp_path, where, expected_trials):
    path = write_file(tmp_path, SCREENS_CSV)
    table = read_table(path, columns={"trial": "trial_index"}, where=where)
    assert list(table.parse_integers("trial")) == expected_trials


def test_file_without_selected_rows_may_lack_columns(tmp_path):
    write_file(tmp_path, SCREENS_CSV, "a.csv")
    write_file(tmp_path, "trial_type,trialType\ninstructions,x\n", "dropout.csv")
    table = read_table(tmp_path, where={"trial_type": "slider"})
    table.require_columns("llr")
    assert (set(table.parse_labels("participant")), table.filtered_row_count) == ({"a"}, 5)


def test_list_and_json_cells_are_unwrapped():
    frame = pd.DataFrame(
        {
            "rating": ["[0.5]", '{"Q0":"62"}', "['7']", "[]"],
            "chips": ["['red', 'blue']", '["red"]', "[1, 2]", "red"],
        }
    )
    table = read_table(frame, columns={"observation": "chips"})
    assert_array_equal(table.parse_numbers("rating"), [0.5, 62, 7, np.nan])
    assert list(table.parse_labels("observation")) == ["red blue", "red", "[1, 2]", "red"]
    with pytest.raises(InputError, match="not a number"):
        read_table(pd.DataFrame({"rating": ["[1,5]"]})).parse_numbers("rating")


@pytest.mark.parametrize("is_directory", [False, True])
def test_wide_table_is_reshaped_and_errors_name_original_cell(tmp_path, is_directory):
    path = write_file(tmp_path, WIDE_CSV)
    table = read_table(tmp_path if is_directory else path, columns=WIDE_COLUMNS)
    assert list(table.parse_labels("participant")) == list("aaabbb")
    assert list(table.parse_integers("trial")) == [1, 2, 10] * 2
    assert list(table.parse_numbers("age")) == [4, 4, 4, 5, 5, 5]
    assert_array_equal(table.parse_numbers("llr"), [0.1, 0.2, np.nan, 0.3, 0.4, np.nan])
    assert "urns.1.rt" not in table
    with pytest.raises(InputError, match=r"data\.csv, line 4: urns\.2\.guess is 'x'"):
        table.parse_numbers("report")


@pytest.mark.parametrize("blocks", [["1", "11"], ["easy", "hard"]])
def test_pattern_with_fewer_placeholders_is_repeated(blocks):
    keys = [(wave, block, trial) for wave in (1, 2) for block in blocks for trial in (1, 11)]
    frame = pd.DataFrame(
        {f"w{wave}_{block}_{trial}": [index] for index, (wave, block, trial) in enumerate(keys)}
        | {f"prior_{blocks[1]}": [0.7], f"prior_{blocks[0]}": [0.2]}
    )
    table = read_table(
        frame, columns={"report": "w{wave}_{block}_{trial}", "prior": "prior_{block}"}
    )
    parsed_keys = table.parse_numbers("wave"), table.parse_labels("block")
    assert list(zip(*parsed_keys, table.parse_numbers("trial"), strict=True)) == keys
    assert list(table.parse_numbers("report")) == list(range(8))
    assert list(table.parse_numbers("prior")) == [0.2, 0.2, 0.7, 0.7] * 2


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"report": "urn.{trial}.guess"}, "Did you mean 'urns.{trial}.guess'"),
        ({"report": "urns.{block}{trial}.guess"}, "ambiguous"),
        ({"report": "urns.{trial}.guess", "llr": "llr_{block}"}, "must have all"),
    ],
)
def test_invalid_pattern_is_rejected(tmp_path, columns, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_table(write_file(tmp_path, WIDE_CSV), columns=columns)


def test_missing_column_error_suggests_valid_patterns(tmp_path):
    path = write_file(tmp_path, WIDE_CSV)
    with pytest.raises(InputError, match="wide table") as error:
        read_table(path).require_columns("report", ("llr", "observation"))
    columns = dict(re.findall(r"--column '(\w+)=(.*?)'", str(error.value)))
    assert columns == {"report": "urns.{trial}.guess", "llr": "llr_{trial}"}
    assert len(read_table(path, columns=columns)) == 6


def test_wide_row_without_trials_is_excluded_and_counted(tmp_path):
    path = write_file(tmp_path, WIDE_CSV.replace(",x,", ",55,") + "Exported in May\n")
    reports = read_reports(path, columns=WIDE_COLUMNS)
    assert set(reports.frame["participant"]) == {"a", "b"}
    assert "3 outside any trial" in str(reports.usage)


@pytest.mark.parametrize("responses", [("60", "70"), ("50", "50")])
def test_values_that_equal_expected_headers_do_not_mark_header_row(tmp_path, responses):
    text = "Urn study\ncode,chip1,y1,chip2,y2\n" + "a,red,{},blue,{}\n".format(*responses) * 2
    path = write_file(tmp_path, text)
    table = read_table(path, columns={"observation": "chip{trial}"}, expect=["red", "blue"])
    assert list(table.parse_labels("observation")) == ["red", "blue"] * 2
