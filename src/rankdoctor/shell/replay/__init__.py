"""Shell text: finds its launch lines, and replays its set-up without running anything else."""
