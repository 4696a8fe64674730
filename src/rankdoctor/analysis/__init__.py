"""Analysis that several rules share, grouped by subject."""
