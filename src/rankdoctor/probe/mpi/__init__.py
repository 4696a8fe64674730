"""Identifies MPI libraries, launchers and daemons."""
