"""The concept task: groups of items, labelled by a hidden program."""
