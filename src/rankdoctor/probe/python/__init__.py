"""The job's Python, read from outside: its interpreter, and what its code imports, loads and reads."""
