"""See what every rank sees.

The interface is the `rankdoctor` command and its JSON. `__version__` is the only public Python name.
"""

__all__ = ["__version__"]
__version__ = "0.2.0"
