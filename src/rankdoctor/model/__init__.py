"""Plain data that the layers pass to each other. Nothing here does I/O."""
