"""Reads the job's Python from outside: its interpreter, and what its code imports, loads and reads."""
