"""The wait-for analysis: from a sample of a job to the rank that holds it up. Start at diagnose.py."""
