import pandas as pd
import pytest

from boundedbayes import InputError, lot
from boundedbayes.data import read_ratings

DOMAIN = lot.Domain({"colour": ["red", "blue"], "shape": ["circle", "square"]})
ITEMS = "red circle, blue circle, red square"
CANONICAL_TABLE = pd.DataFrame(
    {
        "participant": "007",
        "wording": "belief",
        "block": 1,
        "trial": [1, 2, 3],
        "concept": "(not blue)",
        "show": ITEMS,
        "passed": "1 0 1",
        "test": ITEMS,
        "truth": 5,
        "response": [1, 5, 4],
        "confidence": [20, 95.5, 60],
    }
)


@pytest.mark.parametrize(
    "column_overrides",
    [
        {},
        {"show": "Circle RED; blue  circle; red square;", "concept": "(NOT  blue)"},
        {"passed": "101", "response": ["100", "101", "001"], "truth": "[1, 0, 1]"},
        {"response": ["1 0 0", "1 0 1", "0 0 1"], "truth": None},
        {"confidence": [0.2, 0.955, 0.6]},
        {"confidence": ["20%", "95,5%", "60%"], "wording": ["Belief", None, None]},
    ],
)
def test_equivalent_formats_give_same_frame(tmp_path, column_overrides):
    CANONICAL_TABLE.assign(**column_overrides)[::-1].to_csv(
        tmp_path / "participants.csv", index=False
    )
    frame = read_ratings(tmp_path / "participants.csv", DOMAIN).frame
    expected = CANONICAL_TABLE.rename(columns={"wording": "condition"})
    assert frame[expected.columns].to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.parametrize(
    ("header", "expected"), [("wording", ["a", "a"]), ("condition", ["A", "a"])]
)
def test_case_distinguishes_conditions_but_not_wordings(header, expected):
    tables = [
        CANONICAL_TABLE.drop(columns="wording").assign(participant=index, **{header: label})
        for index, label in enumerate("Aa")
    ]
    assert read_ratings(pd.concat(tables), DOMAIN).frame["condition"][::3].tolist() == expected


def test_trials_after_missing_trial_are_excluded():
    data = read_ratings(CANONICAL_TABLE.drop(index=1), DOMAIN)
    assert data.usable.tolist() == [True, False]
    assert "1 after an absent trial" in str(data.usage)


@pytest.mark.parametrize(
    ("column_overrides", "message"),
    [
        ({"show": "red circle, blue circle, rde square"}, "line 2: show: .*Did you mean 'red'"),
        ({"passed": "1 0"}, "a 0 or 1 for each item of `show`"),
        ({"response": ["100", "101", "1"]}, "line 4.*leading zeros"),
        ({"response": [1, 5, 8]}, "line 4.*too large"),
        ({"truth": 3}, "not what the concept passes"),
        ({"concept": "filter 12", "truth": None}, "needs its `truth`"),
        ({"show": None, "passed": None}, "block_type"),
        ({"block_type": ["single", "stacked", "single"]}, "unlike the first trial"),
        ({"trial": [1, 2, 2]}, "duplicate"),
        ({"confidence": [1, 5, 7]}, "scale is ambiguous"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, column_overrides, message):
    CANONICAL_TABLE.assign(**column_overrides).to_csv(tmp_path / "participants.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_ratings(tmp_path / "participants.csv", DOMAIN)
