"""Runs the rules: finds them, gives them their context, merges their findings and proves their fixes."""
