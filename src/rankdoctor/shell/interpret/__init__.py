"""Evaluates shell text without running it. The entry point is `run.interpret`."""
