"""Reads job files without running anything in them. Every value remembers where it was written."""
