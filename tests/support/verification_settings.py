"""Sample-size multiplier and seed of the statistical checks and fuzzers, set by `make verify`."""

import os

SIZE = int(os.environ.get("VERIFY_SIZE", 1))
SEED = int(os.environ.get("VERIFY_SEED", 0))
