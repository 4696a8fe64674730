"""Rules on batch scripts and job steps."""
