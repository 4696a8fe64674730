"""How a job uses GPUs, and what the GPU driver reports."""
