"""The launchers of Open MPI and of MPICH's family, with their hostfiles and placement."""
