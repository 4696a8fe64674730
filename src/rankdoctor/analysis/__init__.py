"""What several rules work out from the same facts, by subject."""
