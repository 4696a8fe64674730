"""Analyses the loader model's faults, and the copies that could replace a library."""
