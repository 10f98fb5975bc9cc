"""Many runs of one scenario: sweeps, parameter and model recovery, and power."""
