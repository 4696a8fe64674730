"""Renders reports as text, JSON, Markdown, HTML and SARIF."""
