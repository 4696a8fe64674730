"""Rules on shared libraries that are missing or do not fit."""
