"""Finds the launch lines of shell text, and replays its set-up without running anything else."""
