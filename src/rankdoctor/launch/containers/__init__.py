"""Launchers that start or enter a container."""
