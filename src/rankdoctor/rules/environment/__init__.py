"""Rules about the environment variables that ranks need."""
