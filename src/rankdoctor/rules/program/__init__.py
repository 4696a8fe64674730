"""Rules on the job's program, script, packages and working directory."""
