"""Reads a launch line into a Job, and spells it again with the probe or a fix in it."""
