"""The result of a run, and its results directory."""
