"""Rules about shared libraries that are missing or incompatible."""
