"""The real trials of `--deep`, and what their results mean."""
