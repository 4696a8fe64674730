"""Real hangs, slowdowns and healthy jobs, by which `inspect` is scored."""
