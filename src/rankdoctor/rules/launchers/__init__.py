"""Rules on launchers' options and counts."""
