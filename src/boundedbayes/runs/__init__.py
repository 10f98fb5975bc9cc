"""Entry points that simulate or replay a scenario."""
