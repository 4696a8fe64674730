"""Shells as launchers, and the launch lines in their text."""
