"""`inspect`: what holds up a job that exists, or how it ended."""
