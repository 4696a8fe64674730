"""PBS, LSF and Grid Engine: their directives as a `JobRequest`, a model of their jobs, and their launchers."""
