"""Parses a launch command into a Job, and rebuilds the command with the probe or a fix in it."""
