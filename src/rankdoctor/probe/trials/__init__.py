"""Real trials: imports, connections and an all-reduce."""
