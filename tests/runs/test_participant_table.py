import boundedbayes as bb


def test_participant_table_keeps_age_cohort_wave_and_covariates():
    table = {"age": [5, 7], "memory": [0.5, 1.5], "site": ["north", "south"]}
    result = bb.run(
        {
            "seed": 1,
            "task": {"kind": "concept", "blocks": 1, "trials": 2},
            "population": [{"cohort": "children", "table": table, "lam": 1}],
            "waves": {"years": [1, 3]},
            "record": ["response", "confidence", "wave"],
        }
    )
    participants = bb.participant_table(result)
    rows = participants[["participant", "cohort", "wave", "age", "memory", "site"]]
    assert rows.drop_duplicates().to_numpy().tolist() == [
        [0, "children", 1, 6, 0.5, "north"],
        [0, "children", 2, 8, 0.5, "north"],
        [1, "children", 1, 8, 1.5, "south"],
        [1, "children", 2, 10, 1.5, "south"],
    ]
    assert "lam" not in participants
    assert len(bb.replay(participants)) == len(participants)
