"""Result directories and their files."""
