"""Reads logs: finds the lines that matter, and reasons from them to the cause and the rank at fault."""
