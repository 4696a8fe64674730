"""Answers questions from images and job files. Nothing is executed."""
