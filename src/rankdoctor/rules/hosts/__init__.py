"""Rules on hosts: reaching them, their limits and their differences."""
