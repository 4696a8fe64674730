"""Reads logs, finds the lines that matter, and works out the root cause and the rank at fault."""
