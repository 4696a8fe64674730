"""Ranks and threads that do not fit the CPUs or nodes that the job holds."""
