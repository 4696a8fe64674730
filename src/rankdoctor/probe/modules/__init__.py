"""Asks Lmod or Environment Modules which of the site's modules has a library, program or Python package."""
