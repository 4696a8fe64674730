"""Rules on MPI launchers and libraries."""
