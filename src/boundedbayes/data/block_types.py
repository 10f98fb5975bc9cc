"""The values of the concept task's ``block_type`` column."""

SINGLE_BLOCK = "single"
STACKED_BLOCK = "stacked"
