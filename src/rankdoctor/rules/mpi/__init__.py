"""Rules about MPI launchers and libraries."""
