"""Learners: the settings that join a rule, a choice model and their parameters, agent by agent."""
