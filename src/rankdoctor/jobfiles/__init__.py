"""Reads job files without running anything in them. Every value records where it was written."""
