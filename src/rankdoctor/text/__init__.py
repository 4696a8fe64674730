"""Command words, places in files, and strings that remember where they were written."""
