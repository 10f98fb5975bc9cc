import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import Circle

import boundedbayes as bb


def run_scripted_trial(features, concept, items):
    task = {"kind": "concept", "features": features, "concepts": [concept], "noise": 0}
    task["script"] = [{"show": items, "test": items}]
    return bb.run({"task": task, "population": [{"size": 1}]}, seed=1)


def test_only_passed_items_are_drawn_below_filter_in_their_slots():
    features = {"colour": ["orange", "purple"], "size": ["big", "small"]}
    result = run_scripted_trial(features, "orange", ["small purple", "big orange"])
    (ax,) = bb.plot_trial(result, test=False).axes
    purple, orange, passed = (patch for patch in ax.patches if isinstance(patch, Circle))
    assert [to_hex(circle.get_facecolor()) for circle in (purple, passed)] == ["#800080", "#ffa500"]
    assert purple.radius < orange.radius
    assert passed.center[0] == orange.center[0]
    assert passed.center[1] > orange.center[1]  # the y axis is inverted


def test_undrawable_values_are_written_as_plain_text():
    result = run_scripted_trial({"price": ["$1$", "free"]}, "free", ["$1$", "free"])
    (ax,) = bb.plot_trial(result, reveal=True).axes
    texts = [text.get_text() for text in ax.texts]
    assert texts.count("$1$") == 2
    assert "Response (right), confidence 100" in texts
    assert not any(text.get_parse_math() for text in ax.texts)


def test_nonexistent_trial_is_rejected():
    with pytest.raises(bb.InputError, match="no trial 2"):
        bb.plot_trial(run_scripted_trial({"colour": ["red", "blue"]}, "red", ["red"]), trial=2)
