"""The largest inputs that a scenario may have."""

MAX_FILE_BYTES = 20_000_000
MAX_FILE_DEPTH = 32
MAX_FILE_VALUES = 2_000_000  # with YAML aliases expanded
MAX_AGENTS = 100_000_000
MAX_GROUPS = 10_000  # cohorts × conditions × block orders
MAX_STEPS = 1_000_000  # trials per agent, over all blocks and waves
MAX_ROWS = 10_000_000_000
MAX_HYPOTHESES = 100_000
MAX_CHIPS = 10_000  # per trial
MAX_GROUP_SIZE = 12  # the predictive has 2 ** size entries
MAX_EXAMPLES = 10_000  # labelled items per trial
MAX_PARTICLES = 10_000_000
MAX_MOVES = 100_000_000
MAX_EDGES = 100_000_000
