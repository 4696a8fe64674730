"""Rules on mistakes in shell text."""
