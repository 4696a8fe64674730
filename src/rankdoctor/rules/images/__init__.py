"""Rules about paths that do not match a container image."""
