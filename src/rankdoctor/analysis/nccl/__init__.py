"""NCCL's settings, plugins and choice of network."""
