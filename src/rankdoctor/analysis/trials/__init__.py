"""The trials that `--deep` runs, and what their results mean."""
