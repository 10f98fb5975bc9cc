"""A user-defined update rule, shared by the tests."""

import boundedbayes as bb


class ScaledEvidence(bb.UpdateRule):
    parameters = (
        bb.ParameterSpec("evidence_weight", lower=0, upper=1, symbol="w"),
        bb.ParameterSpec("evidence_gain", lower=0, default=1.0),
    )

    def compute_exponents(self, parameters):
        return bb.Exponents(alpha=parameters["evidence_weight"] * parameters["evidence_gain"])
