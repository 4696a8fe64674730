"""Slurm: `srun`, `sbatch`, `salloc`, their directives and the job's request."""
