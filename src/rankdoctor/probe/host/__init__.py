"""Reads a host's limits, network, search paths and start-up files."""
