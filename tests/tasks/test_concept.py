import numpy as np
import pytest

import boundedbayes as bb
from boundedbayes import lot
from boundedbayes.lot.opcodes import Opcode
from boundedbayes.tasks.concept.default_concepts import FILTER_CONCEPTS
from support.scenarios import assert_frequency, make_concept_scenario

MINIMAL_INFERENCE = {"particles": 1, "moves": 0}


def generate_stimuli(task, **settings):
    return bb.run(make_concept_scenario(task, inference=MINIMAL_INFERENCE, **settings)).stimuli


def parse_labels(row):
    return np.array(row.passed.split(), int)


def test_bundled_concepts_are_distinct_and_sorted_by_size():
    programs = [lot.parse(text) for text in FILTER_CONCEPTS]
    assert len({program.truth_table.tobytes() for program in programs}) == 30
    sizes = [sum(opcode >= Opcode.VALUE for opcode in program.opcodes) for program in programs]
    assert sizes == sorted(sizes)
    assert set(sizes) == {1, 2, 3, 4}


def test_labels_and_truth_follow_the_concept_with_slot_0_as_bit_0():
    for row in generate_stimuli(
        {"concepts": ["(or (and red top) left)"], "stimuli": "own"}
    ).itertuples():
        for items, actual in [
            (row.show, parse_labels(row)),
            (row.test, row.truth >> np.arange(8) & 1),
        ]:
            slots = enumerate(items.split(", "))
            assert actual.tolist() == [
                ("red" in item and slot < 4) or slot % 4 < 2 for slot, item in slots
            ]


def test_item_accuracy_counts_matching_slots():
    table = bb.run(make_concept_scenario(inference=MINIMAL_INFERENCE)).trials
    error_counts = [
        (truth ^ response).bit_count()
        for truth, response in zip(table.truth, table.response, strict=True)
    ]
    assert (table.item_accuracy == 1 - np.array(error_counts) / 8).all()
    assert (table.correct == (table.item_accuracy == 1)).all()


def test_each_agent_draws_its_own_concepts_without_replacement():
    task = {"concepts": ["red", "big", "top", "left"], "blocks": 8, "trials": 1}
    order = generate_stimuli(task, size=4000).pivot(
        index="agent", columns="block", values="concept"
    )
    assert (order[[1, 2, 3, 4]].nunique(axis=1) == 4).all()
    assert (order[[5, 6, 7, 8]].nunique(axis=1) == 4).all()
    assert_frequency((order[2] == "top") & (order[4] == "red"), 1 / 12)
    assert_frequency(order[1] == order[5], 1 / 4)


def test_a_shared_sequence_depends_on_the_seed_and_the_concept_alone():
    def collect_shown_groups(task, **settings):
        table = generate_stimuli(task, **settings)
        return set(table.loc[table.concept == "red", "show"])

    expected = collect_shown_groups({"concepts": ["RED"]}, size=1)
    assert len(expected) == 5
    assert collect_shown_groups({}) == expected
    assert not collect_shown_groups({}, seed=2) & expected
    assert len(collect_shown_groups({"concepts": ["red"], "stimuli": "own"})) == 250


def test_items_are_uniform():
    table = generate_stimuli({"blocks": 1, "trials": 1, "stimuli": "own"}, size=2000)
    items = table.show.astype(str).str.split(", ").explode()
    for item in lot.FILTERS.items:
        assert_frequency(items == item, 1 / 18)


def test_shuffled_passes_show_every_item_once():
    task = {"features": {"a": ["p", "q"], "b": ["x", "y", "z"]}, "concepts": ["p"]}
    table = generate_stimuli(task | {"group_size": 4, "trials": 6, "sampling": "shuffled"}, size=1)
    passes = np.reshape(", ".join(table.show).split(", "), (4, 6))
    assert all(len(set(items)) == 6 for items in passes)
    assert len(set(map(tuple, passes))) > 1


@pytest.mark.parametrize(("task", "rate"), [({"label_errors": 0.2}, 0.2), ({"noise": 0.3}, 0)])
def test_only_label_errors_corrupt_labels(task, rate):
    table = generate_stimuli({"concepts": ["top"], "stimuli": "own", **task}, size=200)
    assert_frequency(
        np.ravel([parse_labels(row) != [1] * 4 + [0] * 4 for row in table.itertuples()]), rate
    )
    assert (table.truth == 15).all()
