import io

import numpy as np
import pandas as pd
import pytest

from boundedbayes import InputError
from boundedbayes.data import read_judgments
from boundedbayes.lot import Domain

FEATURES = {"colour": ["red", "blue"], "shape": ["circle", "square"]}
DOMAIN = Domain(FEATURES)


@pytest.fixture
def responses():
    text = """Participant,Block,Trial,Color,Shape,Label,Response
    b,c1,2,BLUE,square,no,yes
    b,c1,1,red,square,TRUE,
    b,c1,2,red,Circle,1,0
    b,c1,1,blue,circle,0,0"""
    return pd.read_csv(io.StringIO(text), skipinitialspace=True)


def test_rows_are_sorted_and_original_order_is_restored(responses):
    data = read_judgments(responses, DOMAIN)
    frame = data.frame
    items = [DOMAIN.items[item] for item in frame["item"]]
    assert items == ["red square", "blue circle", "blue square", "red circle"]
    assert frame[["label", "yes", "no", "group"]].astype(int).to_numpy().T.tolist() == [
        [1, 0, 0, 1],
        [0, 0, 1, 0],
        [0, 1, 0, 1],
        [0, 0, 1, 1],
    ]
    assert data.usage.unused == {"with no response": 1}
    restored = data.append_columns(p_yes=np.array([0.1, 0.2, 0.3, 0.4]))
    pd.testing.assert_frame_equal(restored, responses.assign(p_yes=[0.3, 0.1, 0.4, 0.2]))


def test_counts_and_prediction_lists_are_read(responses):
    items = responses.drop(columns=["Participant", "Response"])
    data = read_judgments(items.assign(yes=[1, 2, 3, 4], no=5), DOMAIN)
    assert list(data.frame["yes"]) == [2, 4, 1, 3]
    assert not data.has_participants
    assert len(read_judgments(items, DOMAIN, require_responses=False).frame) == 4
    with pytest.raises(InputError, match="no 'response' or 'yes' column and no 'participant'"):
        read_judgments(items, DOMAIN)


def test_slot_determines_grid_position(responses):
    grid = Domain(FEATURES, layout=(1, 2))
    kinds = read_judgments(responses.assign(slot=[1, 2, 2, 1]), grid).frame["kind"]
    assert list(kinds[:2]) == list(grid.group(["blue circle", "red square"]))
    with pytest.raises(InputError, match="trial 1 has 1 items"):
        read_judgments(responses[:3], grid)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("Color", "bleu", "row 2: Color is 'bleu'.*Did you mean 'blue'"),
        ("Color", "circle", "not a colour"),
        ("Shape", None, "row 2: Shape is empty"),
        ("Label", None, "row 2: Label is empty"),
        ("Response", "maybe", "row 2: Response is 'maybe'"),
    ],
)
def test_invalid_cell_error_names_row_and_column(responses, column, cell, message):
    responses.loc[1, column] = cell
    with pytest.raises(InputError, match=message):
        read_judgments(responses, DOMAIN)


def test_duplicate_trial_is_rejected_but_repeated_item_is_accepted(responses):
    with pytest.raises(InputError, match="row 5: participant b, block c1, trial 2 is a duplicate"):
        read_judgments(responses.iloc[[0, 1, 2, 3, 0, 2]], DOMAIN)
    assert len(read_judgments(responses.iloc[[0, 1, 2, 3, 0]], DOMAIN).frame) == 5
