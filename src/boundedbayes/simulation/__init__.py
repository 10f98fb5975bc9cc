"""The engine: it takes a scenario's agents through its trials and records what they do."""
