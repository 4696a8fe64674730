"""What each command does, between the command line and the layers that do the work."""
