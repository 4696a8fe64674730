"""Shell text: `replay` writes a harmless copy for a real shell to run, and `interpret` evaluates it without one."""
