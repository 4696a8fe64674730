"""Rules on what the scheduler says of a job that waits or has ended."""
