"""Recognises secrets in words and text. Launchers use this too, so it knows nothing of jobs."""
