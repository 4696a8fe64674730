"""ssh, and the host list of `--hosts`."""
