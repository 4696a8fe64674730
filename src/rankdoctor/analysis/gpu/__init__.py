"""A job's use of GPUs, and what its driver answers."""
