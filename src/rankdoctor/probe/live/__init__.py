"""The part of the probe that samples a running job, without signalling it or writing to it."""
