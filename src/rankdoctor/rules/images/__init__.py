"""Rules on paths that do not fit a container image."""
