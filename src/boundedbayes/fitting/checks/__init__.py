"""Predictive checks: replicate a fit's data from the fitted model, and compare the two.

`design` holds the recorded sequences, and `replication` runs the simulator's learners on them.
Each kind of response implements `responses.RecordedResponses`, which samples, formats and measures
it. `statistics` aggregates the measures, and `chance` tests whether responses follow the evidence.
"""
