"""Keeps credentials, and on request names, out of what rankdoctor writes."""
