"""Recognises secrets in words and text. Launchers import this package, so it must not depend on jobs."""
