"""Rules on the variables that ranks need."""
