"""`rankdoctor exec`: sets torch's rank variables from the innermost launcher, and becomes the program."""
