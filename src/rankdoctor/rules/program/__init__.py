"""Rules about the job's program, script, packages and working directory."""
