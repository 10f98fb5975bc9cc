"""Infrastructure that every layer uses."""
