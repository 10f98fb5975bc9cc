"""The same models written with other tools. They run in .venv-peers, without boundedbayes."""
