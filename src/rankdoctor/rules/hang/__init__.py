"""Rules about a running job, or its flight-recorder dumps: what holds it up, and which rank."""
