"""Chooses among the installed builds of a library, program or package."""
