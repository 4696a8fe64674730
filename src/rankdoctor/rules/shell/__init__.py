"""Rules about mistakes in shell scripts."""
