"""A study on any scale and in any layout gives the true λ, or a refusal that names the cause."""

import re

from support.saved_studies import fit_random_study
from support.verification_settings import SEED, SIZE

STUDY_COUNT = 30 * SIZE
MAX_Z_SCORE = 4
# Unstated ratings from 1 to 101 are not ambiguous, but exceed the range of percentages.
REFUSAL_PATTERN = r"(line|row) \d+.*(ambiguous|the scale runs from 0 to 100).*--scale"


def test_saved_study_gives_true_lam_or_names_the_cause(tmp_path_factory):
    outcomes = [
        fit_random_study(SEED * STUDY_COUNT + index, tmp_path_factory.mktemp("study"))
        for index in range(STUDY_COUNT)
    ]
    refused = [outcome for outcome in outcomes if outcome.refusal]
    fitted = [outcome for outcome in outcomes if not outcome.refusal]
    print(f"{len(fitted)} studies were fitted and {len(refused)} refused.")
    assert [outcome for outcome in fitted if not abs(outcome.z_score) < MAX_Z_SCORE] == []
    for outcome in refused:
        assert re.search(REFUSAL_PATTERN, outcome.refusal), outcome
        assert "stated" not in outcome.description
    assert len(refused) < STUDY_COUNT / 2
