import pytest

import boundedbayes as bb
from boundedbayes.studies import simulated_fits
from support.studies import AGE_STUDY

pytestmark = pytest.mark.usefixtures("inline_executor")


def test_failed_fits_are_counted_and_displayed(monkeypatch):
    original_fit, calls = simulated_fits.fit, []

    def fail_every_other_fit(*arguments, **options):
        calls.append(None)
        if len(calls) % 2:
            raise bb.InputError("Not identified.")
        return original_fit(*arguments, **options)

    monkeypatch.setattr(simulated_fits, "fit", fail_every_other_fit)
    power = bb.power(AGE_STUDY, participants=60, studies=2)
    row = power.summary().iloc[0]
    assert (row["power"], row["failed"], row["null_failed"]) == (0.5, 1, 1)
    assert "Not identified." in repr(power)
    recovery = bb.recover(AGE_STUDY, studies=1, models=False)
    assert recovery.summary()["failed"].tolist() == [1] * 4
    assert recovery.problems().to_numpy().tolist() == [[1, "Not identified."]]
