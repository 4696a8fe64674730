"""Rules on how ranks find and reach each other."""
