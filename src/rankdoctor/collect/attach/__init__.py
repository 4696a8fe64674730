"""Reaches the hosts of a running job, and brings back one sample of it."""
