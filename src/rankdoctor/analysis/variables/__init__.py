"""Analyses which variables a job reads, and which of them reach its ranks."""
