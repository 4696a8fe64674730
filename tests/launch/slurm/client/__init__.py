"""Tests of the Slurm client."""
