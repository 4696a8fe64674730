"""Rules on GPUs, their driver and their runtime."""
