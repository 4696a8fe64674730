"""Runs real trials of imports, connections and an all-reduce."""
