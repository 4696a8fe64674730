"""What the rules on job files share: their text, paths and interfaces."""
