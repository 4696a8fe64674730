"""Launchers written in Python, such as torchrun. In a check, shell stand-ins start their ranks."""
