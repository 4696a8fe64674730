"""MPI builds, their parameters, and whether they fit their launcher."""
