"""Analyses MPI builds, their parameters, and whether they match their launcher."""
