"""Rules about hosts: whether they can be reached, their resource limits, and how they differ."""
