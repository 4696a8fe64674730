"""Rules on NCCL's settings, plugins and network."""
