"""Reads the GPU driver, CUDA libraries and NCCL."""
