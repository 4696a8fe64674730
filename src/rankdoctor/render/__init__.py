"""Turns reports into text and JSON."""
